SELECT 1 FROM winddown_messages INDEXED BY winddown_reports
WHERE job = ?1 AND reporter = ?2 AND (SELECT has_mailbox FROM winddown_jobs WHERE id = ?1)
