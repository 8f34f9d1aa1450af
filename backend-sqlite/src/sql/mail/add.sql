INSERT INTO winddown_messages
    (job, name, position, arrived_at, key, reporter, state, cancel_cause, cancelled_by, text)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
