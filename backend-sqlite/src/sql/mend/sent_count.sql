UPDATE winddown_jobs
SET sent_count = iif(has_mailbox, (SELECT count(*) FROM winddown_messages INDEXED BY winddown_sent
                                      WHERE job = ?1 AND key IS NOT NULL), 0)
WHERE id = ?1
