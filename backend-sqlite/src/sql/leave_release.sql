INSERT INTO winddown_releases (key_name, parent, round, completed) VALUES (?1, ?2, ?3, ?4)
ON CONFLICT (key_name) DO NOTHING
