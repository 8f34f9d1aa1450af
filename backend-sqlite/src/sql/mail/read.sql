SELECT arrived_at, text, reporter, state, cancel_cause, cancelled_by FROM winddown_messages
WHERE number = ?1
