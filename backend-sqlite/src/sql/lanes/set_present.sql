INSERT INTO winddown_turns (queue, priority, present, newest, largest) VALUES (?1, ?2, ?3, ?4, ?5)
ON CONFLICT (queue, priority) DO UPDATE SET present = ?3, newest = ?4, largest = ?5
