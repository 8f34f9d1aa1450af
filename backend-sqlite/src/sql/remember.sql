REPLACE INTO winddown_removed (id, expires_at) SELECT id, ?2 FROM winddown_jobs WHERE seq = ?1
