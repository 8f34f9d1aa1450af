INSERT INTO winddown_workers (id, name, lease, joined_at, queues, kinds, details)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
