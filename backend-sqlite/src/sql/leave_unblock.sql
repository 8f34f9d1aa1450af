INSERT INTO winddown_unblocks (key, parent, retries, completed, caller) VALUES (?1, ?2, ?3, ?4, ?5)
ON CONFLICT (key) DO NOTHING
