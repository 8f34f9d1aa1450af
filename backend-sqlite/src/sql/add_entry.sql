REPLACE INTO winddown_journal (job, number, entry) SELECT seq, entries, ?2 FROM winddown_jobs WHERE seq = ?1
