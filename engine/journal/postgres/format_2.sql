-- Writes are fenced on a version that each one changes, where format 1 compared the length and the owner.
ALTER TABLE runs ADD COLUMN awaits bigint NOT NULL DEFAULT 0, ADD COLUMN version bigint NOT NULL DEFAULT 1,
    ADD COLUMN asks text, ADD COLUMN rest_status text, ADD COLUMN rest_state text COLLATE "C",
    ADD COLUMN rest_time float8;
UPDATE runs SET rest_status = status, rest_state = state, rest_time = updated WHERE status <> 'running';
-- listing.py explains these, and must spell their expressions in the same way.
DROP INDEX runs_parent;
CREATE INDEX runs_parent ON runs (brief(parent), status, (n + 0)) WHERE brief(parent) IS NOT NULL;
CREATE INDEX runs_awaiting ON runs (n) WHERE awaits > 0 AND owner IS NOT NULL;
-- The next four begin alike, so in a small store the planner may take any of them, and it keeps its plan as the store
-- grows. The last condition of each is always true, and closes it to statements that do not have that expression.
CREATE INDEX runs_listing ON runs (brief(root), status, (CASE WHEN parent IS NULL THEN 0 ELSE 1 END), (n + 0))
WHERE n + 0 > 0;
CREATE INDEX runs_state ON runs (
    brief(root), rest_status, (CASE WHEN parent IS NULL THEN 0 ELSE 1 END), brief(rest_state), (n + 0))
WHERE rest_status IS NOT NULL AND brief(rest_state) IS NOT NULL;
CREATE INDEX runs_time ON runs (
    brief(root), rest_status, (CASE WHEN parent IS NULL THEN 0 ELSE 1 END), (n / 1024), rest_time)
WHERE rest_status IS NOT NULL AND n / 1024 IS NOT NULL;
CREATE INDEX runs_span ON runs (
    brief(root), rest_status, (CASE WHEN parent IS NULL THEN 0 ELSE 1 END), (n / 32768), rest_time)
WHERE rest_status IS NOT NULL AND n / 32768 IS NOT NULL;
CREATE INDEX runs_inbox ON runs (brief(root), (n + 0)) WHERE asks IS NOT NULL;
-- backfill.py fills in these two tables, and `asks`.
CREATE TABLE labels (
    run_n bigint NOT NULL, label text COLLATE "C" NOT NULL, level integer NOT NULL, PRIMARY KEY (run_n, label)
);
CREATE INDEX labels_listing ON labels (label, level, (run_n + 0));
CREATE TABLE incidents (
    run text COLLATE "C" NOT NULL, seq bigint NOT NULL, family text COLLATE "C" NOT NULL, root text NOT NULL,
    machine text NOT NULL, time float8 NOT NULL, result text NOT NULL, is_failure integer NOT NULL,
    kind text NOT NULL, code text, name text, state text NOT NULL, message text NOT NULL, key text, cause bigint
);
CREATE INDEX incidents_family ON incidents (brief(family));
CREATE INDEX incidents_time ON incidents (time);
UPDATE runs SET awaits = (
    SELECT count(*) FROM runs AS child WHERE child.parent == runs.id AND child.status IN ('running', 'waiting'))
WHERE status = 'waiting' AND phase = 'settled';

-- A worker of format 1 that is still connected sets no version, so its writes would pass unnoticed.
CREATE FUNCTION refuse_old_worker() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a newer Stateward has upgraded this store, so upgrade this program';
END $$;
CREATE FUNCTION fence() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refuse_old_worker();
END $$;
-- For a call of the old `commit_writes` that began before this migration and waited for it.
CREATE TRIGGER fence_update BEFORE UPDATE ON runs FOR EACH ROW WHEN (NEW.version = OLD.version)
EXECUTE FUNCTION fence();
CREATE TRIGGER fence_delete BEFORE DELETE ON runs FOR EACH ROW WHEN (OLD.version <> -1) EXECUTE FUNCTION fence();

-- A group commit is one statement, so a worker that stalls holds no lock on a run. Runs are locked in the order
-- of their ids and keys after them, so that two groups never wait for each other. `failed` counts from 1.
CREATE OR REPLACE PROCEDURE commit_writes(sender text, number bigint, writes json, INOUT failed integer[])
LANGUAGE plpgsql AS $$
DECLARE
    w record;
    h runs;
    parent_n bigint;
    living text[];
    sent_keys jsonb[] = '{}';
    posted jsonb[] = '{}';
BEGIN
    IF NOT claim(sender, number) THEN
        SELECT refused INTO failed FROM receipts WHERE link = sender;
        RETURN;
    END IF;
    failed = '{}';
    PERFORM bury();
    living = ARRAY(SELECT name FROM owners);
    FOR w IN
        WITH given AS MATERIALIZED (
            SELECT *, CASE WHEN follows IS NULL THEN nextval('runs_n_seq') END AS n
            FROM ROWS FROM (json_to_recordset(writes) AS (
                head jsonb, follows bigint, writer text, records jsonb, texts jsonb,
                keys jsonb, claims jsonb, snapshot text, answers jsonb, wake text, posts jsonb,
                labels jsonb, incidents jsonb)) WITH ORDINALITY)
        SELECT * FROM given ORDER BY (head->>0) COLLATE "C", ordinality
    LOOP
        IF w.head->>15 IS NULL THEN
            PERFORM refuse_old_worker();
        END IF;
        IF w.writer IS NOT NULL AND w.writer <> ALL (living) THEN
            failed = failed || w.ordinality::integer;
            CONTINUE;
        END IF;
        IF w.claims IS NOT NULL THEN
            PERFORM pg_advisory_xact_lock(hashtextextended(pair::text, 0)) FROM jsonb_array_elements(w.claims) AS pair;
            IF EXISTS (
                SELECT FROM jsonb_array_elements(w.claims) AS pair
                WHERE EXISTS (SELECT FROM keys WHERE keys.run == (pair->>0) AND keys.key == (pair->>1))
                    OR EXISTS (
                        SELECT FROM unnest(sent_keys) AS pairs, jsonb_array_elements(pairs) AS sent WHERE sent = pair))
            THEN
                failed = failed || w.ordinality::integer;
                CONTINUE;
            END IF;
        END IF;
        h = ROW(
            w.n, w.head->>0, w.head->>1, w.head->>2, w.head->>3, w.head->>4, w.head->>5, w.head->>6,
            (w.head->>7)::bigint, w.head->>8, (w.head->>9)::float8, (w.head->>10)::float8, (w.head->>11)::float8,
            (w.head->>12)::integer, w.head->>13, (w.head->>17)::float8, (w.head->>14)::bigint,
            (w.head->>15)::bigint, w.head->>16, w.head->>18, w.head->>19, (w.head->>20)::float8);
        IF w.follows IS NULL THEN
            INSERT INTO runs VALUES (h.*) ON CONFLICT DO NOTHING;
        ELSE
            UPDATE runs SET status = h.status, state = h.state, phase = h.phase, seq = h.seq, owner = h.owner,
                deadline = h.deadline, created = h.created, updated = h.updated, degraded = h.degraded,
                takes = h.takes, due = h.due, awaits = h.awaits, version = h.version, asks = h.asks,
                rest_status = h.rest_status, rest_state = h.rest_state, rest_time = h.rest_time
            WHERE id == h.id AND version = w.follows;
        END IF;
        IF NOT FOUND THEN
            failed = failed || w.ordinality::integer;
            CONTINUE;
        END IF;
        INSERT INTO records
        SELECT r->>0, (r->>1)::bigint, (r->>2)::float8, r->>3, r->>4, r->>5, r->>6, r->>7, r->>8, r->>9,
            (r->>10)::bigint, r->>11, r->>12, r->>13, r->>14, r->>15, (r->>16)::bigint
        FROM jsonb_array_elements(w.records) AS r;
        IF w.follows IS NULL AND (h.parent IS NOT NULL OR w.labels IS NOT NULL) THEN
            parent_n = (SELECT n FROM runs WHERE id == h.parent);
            IF parent_n IS NOT NULL THEN
                INSERT INTO labels SELECT h.n, label, 1 FROM labels WHERE run_n = parent_n;
            ELSE
                INSERT INTO labels
                SELECT h.n, label, (h.parent IS NOT NULL)::integer FROM jsonb_array_elements_text(w.labels) AS label;
            END IF;
        END IF;
        IF w.incidents IS NOT NULL THEN
            INSERT INTO incidents SELECT * FROM jsonb_populate_recordset(NULL::incidents, w.incidents);
        END IF;
        IF w.texts IS NOT NULL THEN
            INSERT INTO texts SELECT h.id, key, value FROM jsonb_each_text(w.texts) ON CONFLICT DO NOTHING;
        END IF;
        IF w.keys IS NOT NULL THEN
            sent_keys = array_append(sent_keys, w.keys);
        END IF;
        IF w.snapshot IS NOT NULL THEN
            INSERT INTO snapshots VALUES (h.id, w.snapshot)
            ON CONFLICT (brief(run)) DO UPDATE SET snapshot = excluded.snapshot;
        END IF;
        IF w.answers IS NOT NULL THEN
            DELETE FROM mail WHERE id = ANY (
                ARRAY(SELECT key::bigint FROM jsonb_each_text(w.answers) WHERE value IS NULL));
            UPDATE mail SET refusal = w.answers->>id::text, body = '' WHERE id = ANY (
                ARRAY(SELECT key::bigint FROM jsonb_each_text(w.answers) WHERE value IS NOT NULL));
        END IF;
        IF w.wake IS NOT NULL THEN
            INSERT INTO mail (run, body) VALUES (h.parent, w.wake);
        END IF;
        IF w.posts IS NOT NULL THEN
            posted = array_append(posted, w.posts);
        END IF;
    END LOOP;
    -- After the loop, since a receiver may be made by a write that comes later in it.
    IF cardinality(posted) > 0 THEN
        INSERT INTO mail (run, body) SELECT post->>0, post->>1
        FROM unnest(posted) WITH ORDINALITY AS batch (posts, nth),
            jsonb_array_elements(posts) WITH ORDINALITY AS one (post, place)
        WHERE EXISTS (SELECT FROM runs WHERE runs.id == (post->>0)) ORDER BY nth, place;
    END IF;
    IF cardinality(sent_keys) > 0 THEN
        INSERT INTO keys SELECT pair->>0, pair->>1 FROM unnest(sent_keys) AS pairs, jsonb_array_elements(pairs) AS pair
        ORDER BY 1, 2 ON CONFLICT DO NOTHING;
    END IF;
    IF cardinality(failed) > 0 THEN
        UPDATE receipts SET refused = failed WHERE link = sender;
    END IF;
    -- A transaction that notifies holds a server-wide lock while it waits for the disk. So the work commits first.
    COMMIT;
    PERFORM pg_notify(current_schema(), '');
END $$;
