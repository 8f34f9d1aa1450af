-- `OR FAIL` would spare SQLite a journal for this statement, but would also take the place of an
-- `OR REPLACE` or `OR IGNORE` in the application's triggers.
UPDATE winddown_jobs INDEXED BY sqlite_autoindex_winddown_jobs_1
SET worker = NULL, exchange = NULL, claimed_at = NULL,
    attempts = ?3, interruptions = ?4, crashes = ?5, crash_streak = ?6, suspect = ?7, history = ?8,
    state = ?9, finished_at = ?10, expires_at = ?11, output = ?12
WHERE id BETWEEN ?1 AND ?2
