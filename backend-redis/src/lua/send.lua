-- ARGV: 'job' and an id, or 'holder' and a unique key; a name, a key and an optional text; and the most messages
-- that a job takes. Returns nothing for an unknown job. Otherwise returns what became of the message, which for a
-- final job is its state, and the job's id.
local name, receipt = ARGV[3], 'k' .. ARGV[3] .. '\t' .. ARGV[4]

return atomically(function()
  local id = ARGV[1] == 'job' and ARGV[2] or uniques.holder(ARGV[2])
  local job = id and find(id)
  if not job then return false end
  local box = mail.box(job.id)
  local stored = fetch(box.key, { receipt, '#sent' })
  local sent = whole(stored[2], 0, box.size) or 0
  if stored[1] then return { 'repeated', id } end
  if FINAL[job.stage] then return { STATES[job.stage], id } end
  if sent >= tonumber(ARGV[6]) then return { 'full', id } end
  add(batch('HSET', box.key), '#sent', digits(sent + 1))
  mail.deliver(job, name, ARGV[5], '', receipt)
  send_dirty_jobs()
  return { 'delivered', id }
end)
