INSERT OR IGNORE INTO winddown_turns (queue, priority, present, newest)
SELECT queue, priority, 0, 0 FROM winddown_lanes WHERE seq = ?1
