INSERT INTO winddown_unblocks (key, parent, retries, completed) VALUES (?1, ?2, ?3, ?4)
ON CONFLICT (key) DO NOTHING
