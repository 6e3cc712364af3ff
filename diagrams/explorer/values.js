// Data, text and messages, drawn in full but a screenful at a time.
import { chip, fill, folded, h, some } from "./dom.js";
import { WholeNumber, count, figure, gist, isBlank, parse } from "./words.js";

const LONG = 1200;
const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

export function prose(text, tag = ".prose") {
  if (text.length <= LONG) return h(tag, null, text);
  const all = h("button.more", { onclick: () => fill(block, text) }, `Show all ${figure(text.length)} characters`);
  const block = h(tag, null, `${text.slice(0, LONG)}…`, all);
  return block;
}

export function tree(value, depth = 0) {
  if (typeof value === "string") return value ? prose(value) : h("code", null, '""');
  if (value === null || typeof value !== "object" || value instanceof WholeNumber) return h("code", null, String(value));
  const entries = Object.entries(value);
  if (!entries.length) return h("code", null, Array.isArray(value) ? "[]" : "{}");
  const isNested = (item) => typeof item === "object" && !isBlank(item) && !(item instanceof WholeNumber);
  const field = ([name, item]) => [h("dt", null, name), h(isNested(item) ? "dd.nested" : "dd", null, tree(item, depth + 1))];
  const list = () => h("dl", null, some(entries, 30, field));
  return depth < 3 ? list() : folded(gist(value, 1).slice(0, 60), list);
}

/** An event's fields, without those that are empty. */
export function fields(data) {
  const given = Object.entries(data).filter(([, value]) => !isBlank(value));
  return given.length > 0 && tree(Object.fromEntries(given));
}

/** JSON text as data, or as it is if it is not valid. */
export function treeOfText(text) {
  try {
    return tree(parse(text));
  } catch {
    return prose(text, "pre");
  }
}

export function message({ role, content, images = [], tool_calls: calls = [], is_error: failed }) {
  // A picture at an address is not fetched, since that would tell its host who is reading.
  const picture = ({ url }) => (PICTURE.test(url) ? h("img", { src: url, alt: "A picture in the message" }) : prose(url, "pre"));
  return h(
    ".message",
    { tone: failed ? "failed" : { user: "working", assistant: "model", tool: "tool" }[role] ?? "plain" },
    h(".role", null, failed ? `${role} error` : role),
    content && prose(content, role === "tool" ? "code.prose" : ".prose"),
    images.map(picture),
    calls.map((call) => h(".wish", null, chip(call.name, "tool"), treeOfText(call.arguments))),
  );
}

export function conversation(messages) {
  if (messages.length <= 6) return messages.map(message);
  const earlier = messages.slice(1, -4);
  const middle = folded(count(earlier.length, "earlier message"), () => some(earlier, 50, message));
  return [message(messages[0]), middle, messages.slice(-4).map(message)];
}
