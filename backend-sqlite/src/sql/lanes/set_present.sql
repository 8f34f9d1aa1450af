INSERT INTO winddown_turns (queue, priority, present, newest) VALUES (?1, ?2, ?3, ?4)
ON CONFLICT (queue, priority) DO UPDATE SET present = ?3, newest = ?4
