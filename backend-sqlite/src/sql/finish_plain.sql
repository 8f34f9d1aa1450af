-- `OR FAIL` would spare SQLite a journal for this statement, but would also take the place of an
-- `OR REPLACE` or `OR IGNORE` in the application's triggers.
UPDATE winddown_jobs INDEXED BY sqlite_autoindex_winddown_jobs_1
SET worker = NULL, exchange = NULL, claimed_at = NULL,
    attempts = ?1, interruptions = ?2, crashes = ?3, crash_streak = ?4, suspect = ?5, history = ?6,
    state = ?7, finished_at = ?8, expires_at = ?9, output = ?10
WHERE id BETWEEN ?11 AND ?12
