INSERT INTO winddown_throughput (minute, queue, completed, failed, interrupted)
VALUES (?1, ?2, ?3, ?4, ?5)
ON CONFLICT DO UPDATE
SET completed = completed + ?3, failed = failed + ?4, interrupted = interrupted + ?5
