-- Where each key stands. Users may query `keys`, at the end of this file. The other views are the steps towards it.
-- The page, the API and `airflow sensors show` read the same views.

-- The entries of the source that the sensor points at. SQLite joins tables in the order that CROSS JOIN gives them.
CREATE VIEW present_entries AS
SELECT entries.* FROM cursors CROSS JOIN entries
WHERE entries.cursor_id = cursors.cursor_id AND entries.source = cursors.source;

-- The entries that have been read, and for whose key no item is queued or in flight.
CREATE VIEW idle_entries AS
SELECT * FROM present_entries AS entry
WHERE state IN ('steady', 'open') AND fingerprint IS NOT NULL AND problem IS NULL AND lacks IS NULL
    AND NOT EXISTS (
        SELECT 1 FROM items
        WHERE cursor_id = entry.cursor_id AND source = entry.source AND key = COALESCE(entry.key, entry.name)
            AND state IN ('waiting', 'following', 'quarantined')
    )
    AND NOT EXISTS (
        SELECT 1 FROM items
        WHERE cursor_id = entry.cursor_id AND source = entry.source AND key = COALESCE(entry.key, entry.name)
            AND state = 'in_flight'
    );

-- The entries that have left the source, and whether their partition still has others.
CREATE VIEW vanished_entries AS
SELECT *, EXISTS (
    SELECT 1 FROM entries
    WHERE cursor_id = entry.cursor_id AND source = entry.source AND key = entry.key AND state || '' <> 'vanished'
) AS has_siblings
FROM present_entries AS entry WHERE state = 'vanished';

-- A row for each state that a key is in. For example, a key can be in flight while a newer change to it is waiting.
-- Each part has one state, so that a query for a state reads only its parts.
CREATE VIEW key_states AS
-- An item that has used up its attempts. This first part also gives the columns their names and types.
SELECT cursor_id, source, key, long_key, search, 'quarantined' AS state, since, id AS item, delivery, why,
    CAST(NULL AS TEXT) AS fingerprint, CAST(NULL AS BOOLEAN) AS baseline
FROM items WHERE state = 'quarantined'
UNION ALL -- An entry that cannot be read.
SELECT cursor_id, source, name, long_name, search, 'rejected', NULL, NULL, NULL, problem, NULL, NULL
FROM present_entries WHERE state = 'open' AND problem IS NOT NULL
UNION ALL -- An item that a run is working on.
SELECT cursor_id, source, key, long_key, search, 'in_flight', since, id, delivery, why, NULL, NULL
FROM items WHERE state = 'in_flight'
UNION ALL -- A key whose run has been cleared, or began before a reset.
SELECT events.cursor_id, source, key, long_key, search, 'in_flight', since, NULL, delivery, '', NULL, NULL
FROM deliveries CROSS JOIN events
WHERE events.cursor_id = deliveries.cursor_id AND delivery = id
    AND state IN ('open', 'replay') AND (state = 'replay' OR outcome = 'running_again')
UNION ALL -- An item that is queued.
SELECT cursor_id, source, key, long_key, search, 'waiting', since, id, delivery, why, NULL, NULL
FROM items WHERE state IN ('waiting', 'following')
UNION ALL -- A finished key that a user has retried. The next poll reads it again.
SELECT cursor_id, source, COALESCE(key, name), MAX(CASE WHEN key IS NULL THEN long_name ELSE long_key END), MAX(search),
    'waiting', NULL, NULL, NULL, '', NULL, NULL
FROM idle_entries WHERE redeliver = 'asked' GROUP BY cursor_id, source, COALESCE(key, name)
UNION ALL -- An entry that is waiting for something, such as the end of its upload.
SELECT cursor_id, source, COALESCE(key, name), CASE WHEN key IS NULL THEN long_name ELSE long_key END, search,
    'settling', since, NULL, NULL, lacks, NULL, NULL
FROM present_entries WHERE state = 'open' AND lacks IS NOT NULL AND problem IS NULL
UNION ALL -- An entry that has nothing left to do.
SELECT cursor_id, source, name, long_name, search, 'done', NULL, NULL, NULL, '', fingerprint, baseline
FROM idle_entries WHERE key IS NULL AND (redeliver IS NULL OR redeliver <> 'asked')
UNION ALL -- A partition that has nothing left to do.
SELECT cursor_id, source, key, MAX(long_key), MAX(search), 'done', NULL, NULL, NULL, '', NULL,
    COUNT(*) FILTER (WHERE baseline) = COUNT(*)
FROM idle_entries WHERE key IS NOT NULL
GROUP BY cursor_id, source, key HAVING COUNT(*) FILTER (WHERE redeliver = 'asked') = 0
UNION ALL -- An entry that has left the source.
SELECT cursor_id, source, name, long_name, search, 'vanished', since, NULL, NULL, '', NULL, NULL
FROM vanished_entries WHERE key IS NULL OR has_siblings
UNION ALL -- A partition whose entries have all left.
SELECT cursor_id, source, key, MAX(long_key), MAX(search), 'vanished', MAX(since), NULL, NULL, '', NULL, NULL
FROM vanished_entries WHERE key IS NOT NULL AND NOT has_siblings GROUP BY cursor_id, source, key
UNION ALL -- A key that the sensor has moved or deleted, and that is finished or dismissed. Only its events remain.
SELECT event.cursor_id, source, key, long_key, search, 'vanished', since, NULL, delivery, '', NULL, NULL
FROM deliveries CROSS JOIN events AS event
WHERE event.cursor_id = deliveries.cursor_id AND delivery = id
    AND (clears_done OR run_id = '') AND outcome IN ('succeeded', 'skipped', 'dismissed')
    AND NOT EXISTS (SELECT 1 FROM events WHERE cursor_id = event.cursor_id AND key = event.key AND at > event.at)
    AND NOT EXISTS (
        SELECT 1 FROM present_entries
        WHERE cursor_id = event.cursor_id AND state IN ('steady', 'open', 'vanished') AND name = event.key
    )
    AND NOT EXISTS (SELECT 1 FROM present_entries WHERE cursor_id = event.cursor_id AND key = event.key);

-- What `airflow sensors show` lists, as of the last poll or command.
CREATE VIEW keys AS
SELECT
    cursors.dag_id,
    cursors.task_id,
    COALESCE(listed.long_key, listed.key) AS key,
    -- "quarantined", "rejected", "in_flight", "waiting", "settling", "done" or "vanished".
    listed.state,
    -- How a finished key ended: "succeeded", "skipped", "handed_over", "dismissed", "baseline" or "no_delivery".
    CASE
        WHEN listed.state = 'done' THEN CASE
            WHEN event.outcome IN ('succeeded', 'skipped', 'handed_over', 'dismissed')
                AND (listed.fingerprint IS NULL OR listed.fingerprint = event.fingerprint) THEN event.outcome
            WHEN listed.baseline THEN 'baseline'
            ELSE 'no_delivery'
        END
        WHEN listed.state = 'vanished' AND listed.delivery IS NOT NULL THEN event.outcome
        WHEN listed.state = 'waiting' AND item.postponed > 0 AND event.outcome = 'no_run' THEN 'handed_over'
    END AS outcome,
    -- How many attempts its latest change has had, with the one that is in flight.
    CASE
        WHEN listed.state = 'in_flight' THEN COALESCE(item.failures + 1, event.attempt)
        ELSE COALESCE(item.failures, event.attempt, 0)
    END AS attempts,
    -- The exception of its last attempt, while it is not finished.
    NULLIF(item.error, '') AS error,
    -- When its change was found, or when it vanished or began to settle.
    COALESCE(listed.since, event.since) AS since,
    -- The columns from here on are for the provider's own use.
    listed.cursor_id,
    listed.key AS short_key,
    listed.item,
    COALESCE(listed.delivery, event.delivery) AS delivery,
    listed.why,
    listed.fingerprint,
    event.change
FROM key_states AS listed
CROSS JOIN cursors
LEFT JOIN items AS item ON item.cursor_id = listed.cursor_id AND item.id = listed.item
LEFT JOIN events AS event ON event.cursor_id = listed.cursor_id AND event.key = listed.key
    AND listed.state NOT IN ('rejected', 'settling')
    AND event.at = (
        SELECT MAX(at) FROM events WHERE cursor_id = listed.cursor_id AND key = listed.key AND source = listed.source
    )
WHERE cursors.cursor_id = listed.cursor_id;
