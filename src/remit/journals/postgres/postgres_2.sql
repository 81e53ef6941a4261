-- Version 1 is called as append(batches), and would spend `once` keys without marking them.
DROP FUNCTION append(jsonb);
CREATE FUNCTION append(batches jsonb) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a newer release of Remit has upgraded it. Upgrade Remit';
END
$$;

-- A call that began before this migration goes on after it, with the old function's body.
-- Creating the trigger waits for those that have written, and the trigger stops the others.
CREATE FUNCTION refuse_version_1() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a newer release of Remit has upgraded it. Upgrade Remit';
END
$$;
CREATE TRIGGER refuse_version_1 BEFORE INSERT ON entries
WHEN (current_query() = 'SELECT append($1::jsonb)') EXECUTE FUNCTION refuse_version_1();

ALTER TABLE runs ADD context label NOT NULL DEFAULT '', ADD request_words label NOT NULL DEFAULT '';
-- The planner's statistics hold sample values, which would outlive their erasure.
ALTER TABLE runs ALTER context SET STATISTICS 0, ALTER request_words SET STATISTICS 0;

-- It gives a case's runs in order, or a page of them might be sought among all runs.
DROP INDEX runs_by_case;
CREATE INDEX runs_by_case ON runs (case_id, number);

CREATE TABLE marks (
    topic label NOT NULL, digest label NOT NULL, case_id label NOT NULL, text label NOT NULL,
    PRIMARY KEY (topic, digest, case_id)
);
CREATE INDEX marks_by_case ON marks (case_id);

CREATE TABLE draws (
    pool label NOT NULL, id label NOT NULL, case_id label NOT NULL, at bigint NOT NULL,
    amount bigint NOT NULL, PRIMARY KEY (pool, id)
);
CREATE INDEX draws_by_time ON draws (pool, at);
CREATE INDEX draws_by_case ON draws (case_id);

-- `total` is the sum of the pool's draws that are later than `since`.
-- `at` and `case_id` are those of its latest new draw.
CREATE TABLE pools (
    pool label PRIMARY KEY, since bigint NOT NULL, total numeric NOT NULL, at bigint NOT NULL,
    case_id label NOT NULL
);
CREATE INDEX pools_by_time ON pools (at DESC, pool);
CREATE INDEX pools_by_case ON pools (case_id);

CREATE TABLE changes (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, case_id label NOT NULL,
    first_seq bigint NOT NULL, last_seq bigint NOT NULL
);
CREATE TABLE bookmarks (name label PRIMARY KEY, cursor label NOT NULL);

-- Changes are not committed in the order of their numbers. So before a writer takes any, it takes
-- a shared lock, which makes nobody wait, and whose key holds the lowest number that it can get.
-- A reader sees those locks, and stays below them. The top 16 bits of a key spell "RM".
CREATE FUNCTION announce_changes() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared((x'524D'::bigint << 48) + last_value + is_called::integer)
    FROM changes_number_seq;
END
$$;

CREATE FUNCTION first_unsettled_change() RETURNS bigint LANGUAGE sql AS $$
    SELECT min(((classid::bigint & 65535) << 32) + objid::bigint) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> 16 = x'524D'::bigint
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

-- The functions below are parts of append(version, batches), and rely on its settings and locks.

-- The topics whose set of texts these batches may change.
CREATE FUNCTION changed_topics(batches jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT mark->>0 FROM jsonb_path_query(batches, '$[*].unmarks[*]') AS mark
        UNION ALL
        SELECT mark->>0 FROM jsonb_path_query(batches, '$[*].marks[*]') AS mark
        WHERE (
            SELECT min(case_id) FROM marks WHERE topic = mark->>0 AND digest = mark->>1
        ) IS NULL
    );
END
$$;

-- Locks all that the batches read or change, so that what is checked stays true until the commit.
-- Locks are taken in one order and never made stronger, so two groups cannot deadlock.
-- Most writes only repeat a mark that is there, so they share its topic and do not take turns.
CREATE FUNCTION lock_for(batches jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    marking boolean := batches @? '$[*].marks' OR batches @? '$[*].unmarks';
    changed text[] := '{}';
BEGIN
    IF marking THEN
        changed := changed_topics(batches);
    END IF;
    PERFORM CASE WHEN alone THEN pg_advisory_xact_lock(hashtext('remit'), lock)
        ELSE pg_advisory_xact_lock_shared(hashtext('remit'), lock) END
    FROM (
        SELECT hashtext(name) AS lock, bool_or(alone) AS alone FROM (
            SELECT jsonb_path_query(batches, path)#>>'{}', alone FROM (VALUES
                ('$[*].entries[0][0]'::jsonpath, true), ('$[*].claims[*]', true),
                ('$[*].draws[*][0]', true), ('$[*].ceilings[*][0]', true),
                ('$[*].free[*]', false), ('$[*].known[*][0]', false), ('$[*].marks[*][0]', false)
            ) AS paths (path, alone)
            UNION ALL SELECT unnest(changed), true
        ) AS names (name, alone)
        GROUP BY lock ORDER BY lock
    ) AS locks;
    IF marking THEN
        IF NOT changed_topics(batches) <@ changed THEN
            RAISE serialization_failure USING MESSAGE = 'a mark was taken back meanwhile';
        END IF;
    END IF;
END
$$;

-- Whether `digests` has every text marked under a topic. Each step passes all cases of one text.
CREATE FUNCTION all_known(name text, digests jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    seen text := '';
BEGIN
    LOOP
        seen := (SELECT min(digest) FROM marks WHERE topic = name AND digest > seen);
        EXIT WHEN seen IS NULL OR NOT digests ? seen;
    END LOOP;
    RETURN seen IS NULL;
END
$$;

-- Moves a pool's window, reading only the draws that enter or leave it, and returns its total.
CREATE FUNCTION total_since(name text, start bigint) RETURNS numeric LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pools SET since = start, total = total + CASE WHEN start < since THEN 1 ELSE -1 END * (
        SELECT coalesce(sum(amount), 0) FROM draws
        WHERE pool = name AND at > least(since, start) AND at <= greatest(since, start)
    ) WHERE pool = name AND since <> start;
    RETURN coalesce((SELECT total FROM pools WHERE pool = name), 0);
END
$$;

CREATE FUNCTION put_draw(new draws) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old draws;
BEGIN
    DELETE FROM draws WHERE pool = new.pool AND id = new.id RETURNING * INTO old;
    IF FOUND THEN
        new.case_id := old.case_id;
        new.at := old.at;
    ELSIF new.amount > 0 THEN
        INSERT INTO pools VALUES (new.pool, 0, 0, new.at, new.case_id) ON CONFLICT (pool)
        DO UPDATE SET at = excluded.at, case_id = excluded.case_id WHERE excluded.at >= pools.at;
    END IF;
    IF new.amount > 0 THEN
        INSERT INTO draws SELECT new.*;
    END IF;
    UPDATE pools SET total = total + new.amount - coalesce(old.amount, 0)
    WHERE pool = new.pool AND since < new.at;
END
$$;

-- Takes a batch's draws and returns true, unless they would pass one of its ceilings.
CREATE FUNCTION draw(id text, batch jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- The windows move first, so that a refusal does not move them back.
    PERFORM total_since(c->>0, (c->>1)::bigint) FROM jsonb_array_elements(batch->'ceilings') AS c;
    BEGIN
        PERFORM put_draw((d->>0, d->>1, id, (d->>2)::bigint, (d->>3)::bigint))
        FROM jsonb_array_elements(batch->'draws') AS d;
        IF EXISTS (
            SELECT FROM jsonb_array_elements(batch->'ceilings') AS c
            WHERE total_since(c->>0, (c->>1)::bigint) > (c->>2)::numeric
        ) THEN
            RAISE SQLSTATE 'RM001';
        END IF;
    EXCEPTION WHEN SQLSTATE 'RM001' THEN
        RETURN false;
    END;
    RETURN true;
END
$$;

-- Writes one batch and returns '', or returns 'conflict' or 'taken'.
CREATE FUNCTION write_batch(batch jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id text := batch#>>'{entries,0,0}';
    run jsonb := batch->'run';
    last_seq bigint;
    last_hash bytea;
    claims text[];
BEGIN
    SELECT seq, hash INTO last_seq, last_hash FROM entries
    WHERE case_id = id ORDER BY seq DESC LIMIT 1;
    IF (batch#>>'{entries,0,1}')::bigint <> coalesce(last_seq, 0) + 1
        OR last_hash <> decode(coalesce(batch->>'previous', ''), 'base64')
    THEN
        -- A client that lost its connection during a commit sends the same batch again.
        RETURN CASE WHEN EXISTS (
            SELECT FROM entries
            WHERE case_id = id AND seq = (batch#>>'{entries,-1,1}')::bigint
                AND hash = decode(batch#>>'{entries,-1,7}', 'base64')
        ) THEN '' ELSE 'conflict' END;
    END IF;

    IF batch ?| '{claims,free}' THEN
        claims := ARRAY(SELECT jsonb_array_elements_text(batch->'claims'));
        IF EXISTS (
            SELECT FROM keys WHERE case_id <> id
                AND key = ANY (claims || ARRAY(SELECT jsonb_array_elements_text(batch->'free')))
        ) THEN
            RETURN 'taken';
        END IF;
    END IF;
    IF batch ? 'known' THEN
        IF EXISTS (
            SELECT FROM jsonb_array_elements(batch->'known') AS k WHERE NOT all_known(k->>0, k->1)
        ) THEN
            RETURN 'taken';
        END IF;
    END IF;
    IF batch ?| '{draws,ceilings}' AND NOT draw(id, batch) THEN
        RETURN 'taken';
    END IF;

    IF batch ? 'releases' THEN
        DELETE FROM keys WHERE case_id = id AND batch->'releases' ? key;
    END IF;
    IF batch ? 'claims' THEN
        INSERT INTO keys SELECT unnest(claims), id ON CONFLICT DO NOTHING;
    END IF;
    IF batch ? 'unmarks' THEN
        DELETE FROM marks WHERE case_id = id AND (topic, digest) IN (
            SELECT m->>0, m->>1 FROM jsonb_array_elements(batch->'unmarks') AS m
        );
    END IF;
    IF batch ? 'marks' THEN
        INSERT INTO marks SELECT m->>0, m->>1, id, m->>3
        FROM jsonb_array_elements(batch->'marks') AS m ON CONFLICT DO NOTHING;
    END IF;

    INSERT INTO entries
    SELECT id, (e->>1)::bigint, (e->>2)::bigint, e->>3, e->>4, (e->>5)::integer,
        decode(e->>6, 'base64'), decode(e->>7, 'base64'), decode(e->>8, 'base64'),
        decode(e->>9, 'base64')
    FROM jsonb_array_elements(batch->'entries') AS e;

    IF run IS NOT NULL THEN
        INSERT INTO runs VALUES (
            DEFAULT, run->>0, run->>1, run->>2, run->>3, run->>4, run->>5, (run->>6)::bigint,
            (run->>7)::bigint, (run->>8)::integer, run->>9, run->>10, run->>11, run->>12
        ) ON CONFLICT (run_id)
        DO UPDATE SET status = excluded.status, updated_at = excluded.updated_at,
            request_words = excluded.request_words;
        DELETE FROM spend WHERE run_id = run->>0;
        INSERT INTO spend
        SELECT s->>0, s->>1, s->>2, s->>3, s->>4, (s->>5)::integer, (s->>6)::bigint,
            (s->>7)::bigint, (s->>8)::bigint, (s->>9)::bigint, (s->>10)::integer,
            (s->>11)::integer, (s->>12)::integer, (s->>13)::integer
        FROM jsonb_array_elements(batch->'spend') AS s;
    END IF;

    IF batch ? 'news' THEN
        INSERT INTO changes VALUES (
            DEFAULT, id, (batch#>>'{entries,0,1}')::bigint, (batch#>>'{entries,-1,1}')::bigint
        );
    END IF;
    IF batch ? 'erase' THEN
        UPDATE entries SET salt = NULL, body = NULL WHERE case_id = id AND kind <> 'Forgotten';
        UPDATE runs SET principal = '', task = '', words = '', forgotten = 1, context = '',
            request_words = ''
        WHERE case_id = id;
    END IF;
    RETURN '';
END
$$;

-- Writes a group of batches for a client that knows this version, and answers for each.
-- A plan that was made while the tables were empty is kept, so it must never be a scan.
CREATE FUNCTION append(known_version integer, batches jsonb) RETURNS SETOF text LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch jsonb;
BEGIN
    -- A later migration that locks this table first waits for the calls that got past here.
    IF known_version <> (SELECT number FROM version) THEN
        RAISE 'another release of Remit has changed its tables. Upgrade Remit, and restart it';
    END IF;
    PERFORM lock_for(batches);
    IF batches @? '$[*].news' THEN
        PERFORM announce_changes();
    END IF;
    FOR batch IN SELECT jsonb_array_elements(batches) LOOP
        RETURN NEXT write_batch(batch);
    END LOOP;
END
$$;
