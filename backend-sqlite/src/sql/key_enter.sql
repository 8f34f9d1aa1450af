INSERT INTO winddown_keys (name, in_progress) VALUES (?1, 1)
ON CONFLICT (name) DO UPDATE SET in_progress = in_progress + 1
