// Data, text and messages, with long ones cut short until the reader asks for more.
import { chip, collapsible, fill, h, paged, takeFocus } from "./dom.js";
import { count, formatNumber, isBlank, isScalar, parse, preview } from "./labels.js";

const MAX_TEXT = 1200;
const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

export function prose(text, tag = ".prose") {
  if (text.length <= MAX_TEXT) return h(tag, null, text);
  const all = h("button.more", { onclick: () => takeFocus(fill(block, text)) }, `Show all ${formatNumber(text.length)} characters`);
  const block = h(tag, null, `${text.slice(0, MAX_TEXT)}…`, all);
  return block;
}

const isFile = (value) => Object.keys(value).join() === "url,media_type,name" && Object.values(value).every((part) => typeof part === "string");

/** A document: its name, type and size, and its text if it has any. */
function file({ url, media_type: type, name }) {
  const [, isText, base64] = /^data:[^;,]*(;charset=utf-8)?;base64,([A-Za-z0-9+/]*)={0,2}$/.exec(url) ?? [];
  const where = base64 === undefined ? url : count(Math.floor((base64.length * 3) / 4), "byte");
  const text = () => prose(new TextDecoder().decode(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0))), "pre");
  return h(".tool-call", null, chip(name, "plain"), ` ${type}, ${where}`, isText && collapsible("Text", text));
}

/** With `whole`, nothing is cut short or folded away. */
export function tree(value, { whole = false } = {}, depth = 0) {
  if (typeof value === "string") return value ? (whole ? h(".prose", null, value) : prose(value)) : h("code", null, '""');
  if (isScalar(value)) return h("code", null, String(value));
  if (isFile(value)) return file(value);
  const entries = Object.entries(value);
  if (!entries.length) return h("code", null, Array.isArray(value) ? "[]" : "{}");
  const isNested = (item) => !isScalar(item) && !isBlank(item);
  const field = ([name, item]) => [h("dt", null, name), h(isNested(item) ? "dd.nested" : "dd", null, tree(item, { whole }, depth + 1))];
  const list = () => h("dl", null, paged(entries, whole ? entries.length : 30, field));
  return whole || depth < 3 ? list() : collapsible(preview(value, 1).slice(0, 60), list);
}

/** An event's fields, without those that are empty. */
export function fields(data, options) {
  const given = Object.entries(data).filter(([, value]) => !isBlank(value));
  return given.length > 0 && tree(Object.fromEntries(given), options);
}

/** JSON text as data, or as it is if it is not valid. */
function treeOfText(text) {
  try {
    return tree(parse(text));
  } catch {
    return prose(text, "pre");
  }
}

export function message({ role, content, images = [], documents = [], tool_calls: calls = [], call_id: answers, is_error: failed }) {
  // A picture at an address is not fetched, since that would tell its host who is reading.
  const picture = ({ url }) => (PICTURE.test(url) ? h("img", { src: url, alt: "A picture in the message" }) : prose(url, "pre"));
  return h(
    ".message",
    { tone: failed ? "failed" : { user: "working", assistant: "model", tool: "tool" }[role] ?? "plain" },
    h(".role", null, failed ? `${role} error` : role, answers && h("code.call-id", null, answers)),
    content && prose(content, role === "tool" ? "code.prose" : ".prose"),
    images.map(picture),
    documents.map(file),
    calls.map((call) => h(".tool-call", null, chip(call.name, "tool"), h("code.call-id", null, call.id), treeOfText(call.arguments))),
  );
}

export function conversation(messages) {
  if (messages.length <= 6) return messages.map(message);
  const earlier = messages.slice(1, -4);
  const middle = collapsible(count(earlier.length, "earlier message"), () => paged(earlier, 50, message));
  return [message(messages[0]), middle, messages.slice(-4).map(message)];
}
