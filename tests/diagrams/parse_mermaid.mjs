// Reads a JSON list of diagrams, and prints what Mermaid's own parser finds in each.
// Run with --eval in the folder that holds node_modules.
import { readFileSync } from "node:fs";
import { JSDOM } from "jsdom";

globalThis.window = new JSDOM("").window;
globalThis.document = window.document;
const { default: mermaid } = await import("mermaid");

const found = [];
for (const source of JSON.parse(readFileSync(0, "utf8"))) {
  try {
    await mermaid.parse(source);
  } catch (error) {
    found.push({ error: error.message });
    continue;
  }
  const { db } = await mermaid.mermaidAPI.getDiagramFromText(source);
  found.push({
    names: Object.fromEntries([
      ...[...db.getVertices()].map(([id, vertex]) => [id, vertex.text]),
      ...db.getSubGraphs().map((group) => [group.id, group.title]),
    ]),
    edges: db.getEdges().filter((edge) => edge.text).map((edge) => [edge.start, edge.end, edge.text]),
  });
}
console.log(JSON.stringify(found));
