-- All that a change sensor remembers. This file and views.sql create a cursor, in SQLite and in PostgreSQL alike.
--
-- A poll compares a source with its `entries`. Each change becomes a row of `items`. The items that are due go to one
-- DAG run together, as a row of `deliveries`, and `events` records what became of each of them there.
--
-- Times are seconds since 1970. Text that is marked as JSON has the shape of the class that the comment names.
-- PostgreSQL cannot index long text. So a name or key of over 600 characters is stored shortened, with a digest at
-- its end, and the column `long_name` or `long_key` beside it has the whole text.

-- One row for each cursor. A SQLite file has one cursor, and a PostgreSQL database has those of all its sensors.
CREATE TABLE cursors (
    cursor_id BIGINT PRIMARY KEY,
    -- Every commit raises the version. A writer that finds another version than it read has lost a race, and stops.
    version BIGINT NOT NULL,
    dag_id TEXT NOT NULL,
    task_id TEXT NOT NULL,
    -- The source that the sensor points at. NULL before its first poll.
    source BIGINT,
    -- No poll has succeeded and no user has reset it, so it holds nothing but the record of failed polls.
    is_new BOOLEAN NOT NULL,
    -- The next read of the source is recorded, and delivers nothing.
    baseline BOOLEAN NOT NULL,
    -- A user has changed the cursor since the last poll, so a waiting sensor should poll now.
    has_command BOOLEAN NOT NULL,
    -- A digest of the last command, so that a second press of a button does nothing.
    last_command TEXT NOT NULL,
    -- JSON: the times of the latest commands, oldest first. A command that met a conflict finds here if it was stored.
    command_times TEXT NOT NULL,
    -- The sensor's `code_version`, and how often it has changed.
    code_version TEXT,
    code_changes BIGINT NOT NULL,
    -- The id of the newest item, and how many rows of `items` are not clean-ups.
    last_item BIGINT NOT NULL,
    item_count BIGINT NOT NULL,
    -- How many times the success of an item has been recorded. It tells whether any came between two failures.
    successes BIGINT NOT NULL,
    -- The size of the smallest group of items that has been split since the last success, or 0.
    smallest_split BIGINT NOT NULL,
    -- The earliest time for the next trial of a quarantined item.
    trial_at DOUBLE PRECISION NOT NULL,
    -- Failed and new items take turns when they cannot share a batch. This says whose turn it is.
    failed_next BOOLEAN NOT NULL,
    -- With `ordered=True`, the highest `rank` that has been finished. It starts with the number of the present source.
    last_rank TEXT NOT NULL,
    -- Why the DAG of `run_dag` cannot run, since when, and when to try again to deliver.
    obstacle TEXT NOT NULL,
    obstacle_since DOUBLE PRECISION NOT NULL,
    resume_at DOUBLE PRECISION NOT NULL,
    -- The last task of a run is doing clean-ups. Polls wait until it has ended, or until this time.
    clean_up_lease DOUBLE PRECISION NOT NULL,
    -- Why the last clean-up failed.
    clean_up_problem TEXT NOT NULL,
    -- Which keys of the last retry the source could not give again, in words.
    unmet TEXT NOT NULL,
    -- When to check next for content that need not be kept any longer.
    sweep_at DOUBLE PRECISION NOT NULL,
    -- JSON of `Unfinished`: the runs that left work undone, which a user may yet clear or mark as successful.
    unfinished TEXT NOT NULL,
    -- JSON of `OldCommand`: the retries and dismissals that an earlier release had yet to apply. Usually empty.
    old_commands TEXT NOT NULL,
    -- JSON of `Rules`: the sensor's arguments at its last poll. The page and the commands apply the same rules.
    rules TEXT NOT NULL,
    -- JSON of `Summary`: counts and due times as of this version, so that an idle poll need not read `items`.
    summary TEXT NOT NULL,
    -- JSON of `AlertState`: when a change is expected, why polls fail, and the alerts that are told or unsent.
    alerts TEXT NOT NULL
);

-- A folder, manifest, query or API that the sensor points at, or has pointed at within `forget_after`.
CREATE TABLE sources (
    cursor_id BIGINT NOT NULL,
    id BIGINT NOT NULL,
    -- The hook's `source` and `snapshot_kind`, the sensor's `source_id`, and the label before templates are rendered.
    label TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT,
    written TEXT,
    -- The hook's word for a fingerprint, such as "status", if users are to see it.
    fingerprint_is TEXT NOT NULL,
    -- The source that the sensor had before an edit, until the entries have shown whether this is another.
    edited_from BIGINT,
    -- The label is spelled as release 0.1 spelled it.
    migrated BOOLEAN NOT NULL,
    -- What the hook's last scan returned, such as an ETag. With it, the hook can tell cheaply that nothing has changed.
    version TEXT,
    -- How many entries have a fingerprint, are rejected, and wait for something.
    total BIGINT NOT NULL,
    rejected_count BIGINT NOT NULL,
    lacking_count BIGINT NOT NULL,
    -- JSON: the entry that has waited longest. It has when the wait began, the entry's name, and what it waits for.
    longest_lacking TEXT NOT NULL,
    -- A digest of the open entries. It shows whether an alert has any new ones to name.
    open_digest TEXT NOT NULL,
    -- When the oldest vanished entry went.
    vanished_since DOUBLE PRECISION,
    -- Most entries have vanished at once. The run `held_by` may confirm that from `confirm_at`, and any other at once.
    confirm_at DOUBLE PRECISION,
    held_by TEXT NOT NULL,
    -- When to scan again even if nothing changes, as for a file that may still be uploading.
    rescan_at DOUBLE PRECISION,
    -- When the sensor last pointed elsewhere.
    left_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (cursor_id, id)
);

-- Bytes that a hook has saved beside the entries of its source.
CREATE TABLE saved (
    cursor_id BIGINT NOT NULL,
    source BIGINT NOT NULL,
    name TEXT NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (cursor_id, source, name)
);

-- One thing in a source, such as a file or a row, as it was last seen.
CREATE TABLE entries (
    cursor_id BIGINT NOT NULL,
    source BIGINT NOT NULL,
    state TEXT NOT NULL CHECK (state IN (
        'steady',  -- It is in the source, and has been read.
        'open',    -- It is in the source, but it is rejected or it waits for something.
        'vanished' -- It has left the source. It is no change if it comes back as it was.
    )),
    name TEXT COLLATE "binary" NOT NULL,
    -- Text that differs whenever the entry's content does. NULL if its content has never been read.
    fingerprint TEXT,
    -- Its partition, where that is not its name.
    key TEXT COLLATE "binary",
    -- What a listing shows of it, and the hook's own notes.
    stamp BIGINT,
    note BYTEA,
    -- Why it is rejected.
    problem TEXT,
    -- Since when it has waited or been gone, and what it waits for.
    since DOUBLE PRECISION,
    lacks TEXT,
    -- A baseline recorded it, and it has not changed since.
    baseline BOOLEAN,
    -- It is to be read and delivered again although it has not changed.
    redeliver TEXT CHECK (redeliver IN (
        'asked',   -- A user has asked for that. The next poll queues it.
        'new_code' -- The `code_version` has changed. It is queued when a batch has room to spare.
    )),
    -- The data of the item for its removal, while that waits for a later poll to confirm it.
    removal BYTEA,
    long_name TEXT,
    long_key TEXT,
    -- The key and the name as a search compares them, where SQL's `lower` would not do.
    search TEXT,
    PRIMARY KEY (cursor_id, source, state, name)
) WITHOUT ROWID;
CREATE INDEX entries_by_key ON entries (cursor_id, source, key) WHERE key IS NOT NULL;
CREATE INDEX entries_to_redeliver ON entries (cursor_id, source, redeliver, state, name) WHERE redeliver IS NOT NULL;

-- A change to one key, from the poll that finds it until it is finished. A finished item is deleted.
CREATE TABLE items (
    cursor_id BIGINT NOT NULL,
    id BIGINT NOT NULL,
    source BIGINT NOT NULL,
    key TEXT COLLATE "binary" NOT NULL,
    state TEXT NOT NULL CHECK (state IN (
        'waiting',     -- It goes into a batch once it is due.
        'following',   -- A run has its key, or its entry is being written again. It is waiting again after that.
        'in_flight',   -- The run of `delivery` has it. It is then finished, waiting again, or quarantined.
        'quarantined', -- It has used up its attempts. It is waiting again after a change, a retry or another's success.
        'clean_up'     -- This is a copy of an item that is finished or quarantined, for its source to act on.
    )),
    -- JSON of `EntryChange`: each entry that changed, with the fingerprints that it went from and to.
    entries TEXT NOT NULL,
    -- Drawn at random when the change was found. The `run_key` is a digest of the key and this number.
    stamp BIGINT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    -- Whether the key had entries before the change, and has any after it.
    existed BOOLEAN NOT NULL,
    remains BOOLEAN NOT NULL,
    -- An entry has changed and changed back, so no task has had the fingerprint that it went from.
    changed_back BOOLEAN NOT NULL,
    -- When it may be delivered. Zero for a change that has never been delivered, asked for or delayed.
    -- One for an unchanged entry that goes to a new `code_version`, so that it comes after those changes.
    -- For a clean-up, zero means that it is under way, and infinity that it waits for a scan.
    due DOUBLE PRECISION NOT NULL,
    -- Its latest delivery, when that was, and how often `code_version` had changed by then.
    delivery BIGINT NOT NULL,
    delivered_at DOUBLE PRECISION NOT NULL,
    code_changes BIGINT NOT NULL,
    -- Why that delivery did not finish it, and the exception. Only users who may read the task's log see the exception.
    why TEXT NOT NULL,
    error TEXT NOT NULL,
    -- How many attempts have failed, and how many of those failures are confirmed by another item's success.
    failures BIGINT NOT NULL,
    confirmed BIGINT NOT NULL,
    -- The cursor's `successes` after its last failure, and since when it has failed with no other item succeeding.
    successes BIGINT NOT NULL,
    failing_since DOUBLE PRECISION,
    -- When it was quarantined. The time stays while the item is tried again. A final quarantine is not tried again.
    quarantined_at DOUBLE PRECISION,
    is_final BOOLEAN NOT NULL,
    -- It failed in a group that has been split, so it goes with at most this many items. Zero for any number.
    group_limit BIGINT NOT NULL,
    -- That group was the whole batch, and not one chunk.
    batch_level BOOLEAN NOT NULL,
    -- Another item's failure kept its tasks from running, so it goes first.
    held_back BOOLEAN NOT NULL,
    -- How many times in a row something else kept its tasks from running, and whether a run timed out on it.
    postponed BIGINT NOT NULL,
    timed_out BOOLEAN NOT NULL,
    -- What the source is to do with it or has done, such as "archive", and whether the source has begun.
    -- A quarantined item has 'return' while its files are in `quarantine_to`.
    clean_up TEXT NOT NULL,
    begun BOOLEAN NOT NULL,
    -- A task has succeeded for it. Only then may its clean-up delete anything.
    succeeded BOOLEAN NOT NULL,
    -- With `ordered=True`, its place in the order. `order.py` works it out from the key.
    rank TEXT COLLATE "binary",
    long_key TEXT,
    search TEXT,
    -- JSON: the fields that the source adds to the item, such as a request or a row.
    data BYTEA NOT NULL,
    PRIMARY KEY (cursor_id, id)
);
-- A key is in flight in one run at most, and all its later changes are merged into one item.
CREATE UNIQUE INDEX items_in_flight ON items (cursor_id, key) WHERE state = 'in_flight';
CREATE UNIQUE INDEX items_queued ON items (cursor_id, source, key)
    WHERE state IN ('waiting', 'following', 'quarantined');
CREATE INDEX items_by_due ON items (cursor_id, state, due, id);
CREATE INDEX items_in_trouble ON items (cursor_id, is_final, id) WHERE why <> '';
CREATE INDEX items_by_rank ON items (cursor_id, rank) WHERE rank IS NOT NULL;

-- A task can outlive its run. So no run gets a key that another run left unfinished, until this time.
CREATE TABLE grace_periods (
    cursor_id BIGINT NOT NULL,
    key TEXT COLLATE "binary" NOT NULL,
    ends_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (cursor_id, key)
) WITHOUT ROWID;

-- The batch that one DAG run was given. The items that a user dismissed together are a delivery to no run.
CREATE TABLE deliveries (
    cursor_id BIGINT NOT NULL,
    id BIGINT NOT NULL,
    state TEXT NOT NULL CHECK (state IN (
        'open',   -- Its items are in flight.
        'replay', -- Its run was cleared. It keeps its keys from other runs and can finish items, but counts no attempt.
        'closed'  -- Its outcomes are recorded.
    )),
    dag_id TEXT NOT NULL,
    task_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    -- JSON of `DownstreamTask`: the tasks downstream of the sensor, and how items pass through them.
    work TEXT NOT NULL,
    -- How many items it has, and how many of them have no outcome yet.
    count BIGINT NOT NULL,
    open_count BIGINT NOT NULL,
    -- JSON: the size of each chunk, or null if the sensor returns single items.
    chunks TEXT NOT NULL,
    -- The earliest time at which any of its items could be due again.
    retry_at DOUBLE PRECISION NOT NULL,
    -- When to ask Airflow again about runs that only the sensor's task can see.
    check_at DOUBLE PRECISION,
    closed_at DOUBLE PRECISION NOT NULL,
    replayed_at DOUBLE PRECISION NOT NULL,
    -- JSON: the tasks that had run before the delivery. Their states prove nothing.
    leftover TEXT NOT NULL,
    -- JSON: the outcome of each item as its last task saw them. They count if the run is deleted before the next poll.
    recorded TEXT NOT NULL,
    -- The DAG that gets a run for each item, or the asset that gets a partition for each.
    run_dag TEXT NOT NULL,
    partitions_to TEXT NOT NULL,
    -- Its items get a clean-up when they are finished.
    clears_done BOOLEAN NOT NULL,
    -- False if `work` is as an earlier release stored it, with too few details to prove that a task had an item.
    followed BOOLEAN NOT NULL,
    -- The size of its row in `batches`, and whether that has the `data` of any item.
    size BIGINT NOT NULL,
    has_content BOOLEAN NOT NULL,
    PRIMARY KEY (cursor_id, id)
);
CREATE INDEX deliveries_by_state ON deliveries (cursor_id, state, at);

-- The items of a delivery as they were handed over, so that a cleared run gets them again. They are compressed.
CREATE TABLE batches (
    cursor_id BIGINT NOT NULL,
    delivery BIGINT NOT NULL,
    items BYTEA NOT NULL,
    PRIMARY KEY (cursor_id, delivery)
);

-- What became of one item in one delivery. The events of a key are its history.
CREATE TABLE events (
    cursor_id BIGINT NOT NULL,
    delivery BIGINT NOT NULL,
    position BIGINT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    source BIGINT NOT NULL,
    key TEXT COLLATE "binary" NOT NULL,
    -- "added", "modified" or "removed"; or "unchanged" for a retry or for new code.
    change TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    -- The fingerprint that was delivered, if the key is the name of one entry.
    fingerprint TEXT,
    outcome TEXT NOT NULL CHECK (outcome IN (
        'running',       -- Its tasks go on.
        'running_again', -- The item's own run had ended, and has been cleared.
        'succeeded',     -- Its tasks succeeded. The item is finished, as it is after the next three.
        'skipped',       -- Its mapped task skipped it.
        'handed_over',   -- Airflow cannot tell how its tasks ended, or it has none.
        'dismissed',     -- A user gave it up.
        'failed',        -- One of its tasks failed.
        'timed_out',     -- One of its tasks was running when the run timed out.
        'blocked',       -- Another item's failure kept one of its tasks from running.
        'unfinished',    -- Something else kept one of its tasks from running.
        'no_run'         -- No run has started for its partition.
    )),
    error TEXT NOT NULL,
    long_key TEXT,
    search TEXT,
    PRIMARY KEY (cursor_id, delivery, position)
) WITHOUT ROWID;
CREATE INDEX events_by_key ON events (cursor_id, key, at);

-- The keys that an alert has named, as digests, so that a later alert names only new ones.
CREATE TABLE alerts (
    cursor_id BIGINT NOT NULL,
    cause TEXT NOT NULL,
    digest BIGINT NOT NULL,
    PRIMARY KEY (cursor_id, cause, digest)
) WITHOUT ROWID;
