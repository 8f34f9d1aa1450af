-- Surveys queues' settings and backlogs. Of a queue: whether it is paused, its concurrency, its rate's jobs
-- and period, and the time of its first scheduled job if that is due. Of its lanes: the earliest due time.
return survey(true, function(queue)
  local set, due = settings(queue), whole(select(2, due_members('scheduled:' .. queue, now, 1))[1], 0)
  return { set.paused or false, set.concurrency or false, set.jobs or false, set.period or false, due or false }
end, function(lane, oldest)
  -- A lane is in order of priority, so this reads the first job of each priority. Only a damaged
  -- member is of another length, or comes after the last priority.
  local first = call('ZRANGE', lane, 0, 0)[1]
  for _ = -1000, 1000 do
    if not first then break end
    local due = #first == 24 and unpack_bytes('>I6', first, 3)
    if due then oldest = math.min(due, oldest or due) end
    local after = due and sub(first, 1, 2) .. '\255' or first
    first, lane_reads = call('ZRANGE', lane, '(' .. after, '+', 'BYLEX', 'LIMIT', 0, 1)[1], lane_reads - 1
  end
  return oldest
end)
