-- Makes this transaction's commit wait for the disk. Every value but off does that already, and is
-- kept. The setting ends with the transaction, so nothing stays on a pool's or a pooler's session.
set_config(
    'synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true
)
