-- ARGV: worker, and the jobs that it believes it holds, joined. Returns those of them that are running
-- on it, joined; and up to 100 others that are, with their holds and records.
return atomically(function()
  local worker, believed = ARGV[1], split_ids(ARGV[2])
  local running, known, others = running_on(worker, believed)[1], {}, {}
  for _, id in ipairs(believed) do known[id] = true end
  for _, id in ipairs(call('HRANDFIELD', 'held:' .. worker, #running + 100)) do
    if not known[id] and #others < 100 then others[#others + 1] = id end
  end
  local unknown = running_on(worker, others)
  send_dirty_jobs()
  return { table.concat(running), unknown }
end)
