// The runs in view, indexed as their records arrive so that no step has to read them all again.
import { builtInType, describe, isCall, isFailedCall, isRefusal, parse } from "./labels.js";

const keyOf = (...names) => JSON.stringify(names);

function addTo(map, key, item) {
  if (!map.has(key)) map.set(key, []);
  map.get(key).push(item);
}

/** How many of the sorted records measure at most `value`, by binary search. */
export function countUpTo(items, value, measure = (record) => record.at) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (measure(items[middle]) <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** One version of a machine: its states, rows and drawings, as data.py packs them. */
class Machine {
  constructor(data) {
    Object.assign(this, data);
    this.stateByName = new Map(data.states.map((state) => [state.name, state]));
    this.anywhere = data.states.find((state) => state.look === "anywhere");
    this.rowByLabel = new Map(data.rows.map((row) => [keyOf(row.source, row.label), row]));
  }

  state(name) {
    return this.stateByName.get(name);
  }

  /** The row of a state, or else of the nearest group around it, or else of `anywhere`. */
  row(name, label) {
    const state = this.state(name);
    if (!state) return undefined;
    const outer = state.parent ?? (state.look === "anywhere" ? null : this.anywhere?.name);
    return this.rowByLabel.get(keyOf(name, label)) ?? this.row(outer, label);
  }

  rowTaken(record) {
    return this.row(record.detail.owner ?? record.source, record.row);
  }
}

/** A run's records, and the indexes and totals that the panes need. */
class Run {
  records = [];
  children = [];
  /** The records that entered a state, in all and by its name. */
  entries = [];
  visits = new Map();
  /** The records that took each row. */
  takenRows = new Map();
  /** The records of each call, by its key. */
  calls = new Map();
  /** Every message sent to a model. A request gives its prompt as ranges of this list. */
  messages = [];
  /** The text of each query that it has deferred and not yet read, by the seq of its record. */
  heldQueries = new Map();
  /** One record for each thing that went wrong. A failed call that also fails its state is there once. */
  failures = [];
  totals = { models: 0, tools: 0, refusals: 0, tokens: 0, cost: 0 };

  constructor(journal) {
    this.journal = journal;
  }

  add(record, setups) {
    const data = (record.data ??= {});
    record.detail ??= {};
    record.run = this;
    record.at = this.records.length;
    const start = (this.records[0] ?? record).time;
    record.elapsed = Math.max(record.time - start, this.last?.elapsed ?? 0); // never falls, even if the clock is set back
    record.summary = describe(record);
    this.records.push(record);
    if (record.target != null) {
      this.entries.push(record);
      addTo(this.visits, record.target, record);
    }
    record.entry = this.entries.at(-1);
    const isQuery = record.type === "UserQueryReceived" || record.row === "defer UserQueryReceived";
    if (record.kind === "defer" && isQuery) this.heldQueries.set(record.seq, String(data.content ?? ""));
    this.heldQueries.delete(record.detail.held);
    if (record.row != null) addTo(this.takenRows, keyOf(record.detail.owner ?? record.source, record.row), record);
    if (record.kind === "note" && isCall(record)) this.addCall(record, setups);
    if (isRefusal(record)) this.totals.refusals += 1;
    else if (isFailedCall(record) || (record.summary.icon === "failure" && record.kind !== "note")) this.addFailure(record);
    if (builtInType(record) === "Forked" && record.kind === "note") this.fork = { ...data, ...record.detail };
  }

  addFailure(record) {
    const last = this.failures.at(-1);
    const isSameVisit = last?.entry === this.records[record.at - 1]?.entry;
    const repeatsCall = last?.kind === "note" && record.kind !== "note" && isSameVisit && ["tool", "model"].includes(record.data.source);
    if (repeatsCall) this.failures.pop();
    this.failures.push(record);
  }

  addCall(record, setups) {
    const { type, data } = record;
    addTo(this.calls, data.call, record);
    if (type === "LLMRequestSent") {
      record.setup = setups[data.setup];
      for (const message of data.new) this.messages.push(message);
      this.totals.models += 1;
    } else if (type === "ToolCallRequested") {
      this.totals.tools += 1;
    } else if (type !== "HookActed") {
      const intent = this.records[record.cause - 1];
      if (intent?.data.call === data.call && intent.kind === "note") [intent.result, record.intent] = [record, intent];
      this.totals.tokens += (data.usage?.input_tokens ?? 0) + (data.usage?.output_tokens ?? 0);
      this.totals.cost += data.usage?.cost ?? 0;
    }
  }

  get last() {
    return this.records.at(-1);
  }

  /** The queries that it, or a run above it, has yet to read. */
  get newerQueries() {
    return [...(this.parentRun?.newerQueries ?? this.queries_above ?? []), ...this.heldQueries.values()];
  }

  get ended() {
    return !["running", "waiting"].includes(this.status);
  }

  machineAt(record) {
    return this.journal.machines.get(record.fingerprint);
  }

  lookOf(record, name) {
    return this.machineAt(record)?.state(name)?.look ?? "plain";
  }

  timesTaken(row, at) {
    return countUpTo(this.takenRows.get(keyOf(row.source, row.label)) ?? [], at);
  }

  prompt(request) {
    return request.data.spans.flatMap(([start, end]) => this.messages.slice(start, end));
  }

  /** The children of the visit that a record belongs to, or of the one that it ended, or the spawned ones that it tells of. */
  childrenAt(record) {
    const { data, detail } = record;
    const isCheck = builtInType(record) === "ChildrenChecked";
    if (isCheck || detail.end_of) {
      const steps = new Set(isCheck ? [...data.started, ...data.resting, ...data.ended.map((end) => end.step)] : [detail.end_of]);
      return this.children.filter((child) => steps.has(child.id.split("/").at(-1)));
    }
    const of = (entry) => this.children.filter((child) => child.id.startsWith(`${this.id}/${entry.seq}.`));
    const own = of(record.entry);
    return own.length || record.entry !== record || !record.at ? own : of(this.records[record.at - 1].entry);
  }

  /** The record at which a fork would do again the work that led to this failure, and not just copy the failure. */
  before(failure) {
    let { entry } = this.records[Math.max(0, failure.at - 1)];
    while (entry.at > 0 && this.lookOf(entry, entry.target) === "choice") ({ entry } = this.records[entry.at - 1]);
    return entry;
  }

  withDescendants() {
    return [this, ...this.children.flatMap((child) => child.withDescendants())];
  }
}

/** All the runs and machines that the explorer has been given. */
export class Journal {
  machines = new Map();
  runs = new Map();

  /** Add packed runs, skipping the records that are already here. */
  update(text) {
    const { machines, setups, runs } = parse(text);
    for (const [fingerprint, data] of Object.entries(machines)) {
      if (!this.machines.has(fingerprint)) this.machines.set(fingerprint, new Machine(data));
    }
    for (const { trace, ...head } of runs) {
      const run = this.runs.get(head.id) ?? new Run(this);
      const have = run.records.length;
      for (const record of trace) if (record.seq === run.records.length + 1) run.add(record, setups);
      if (!run.records.length || trace.at(-1)?.seq < have) continue;
      Object.assign(run, head);
      if (!have) {
        this.runs.set(run.id, run);
        run.parentRun = this.runs.get(run.parent);
        run.parentRun?.children.push(run);
      }
    }
  }
}
