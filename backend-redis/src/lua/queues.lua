-- Returns for each queue that has a setting or a ready job: its name, whether it is paused, its
-- concurrency, its rate's jobs and period, and the earliest due time of its ready jobs.

---@param queue string
---@return number?
local function oldest_ready(queue)
  local oldest = tonumber(redis.call('ZRANGE', base .. 'scheduled:' .. queue, 0, 0, 'WITHSCORES')[2])
  if oldest and oldest > now then oldest = nil end
  -- A lane is in order of priority, so this reads the first job of each priority.
  for _, lane in ipairs(redis.call('SMEMBERS', base .. 'lanes:' .. queue)) do
    local key = base .. lane_name(queue, lane)
    local first = redis.call('ZRANGE', key, 0, 0)[1]
    while first do
      local due = unpack_bytes('>I6', first, 3)
      oldest = math.min(due, oldest or due)
      first = redis.call('ZRANGE', key, '(' .. sub(first, 1, 2) .. '\255', '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    end
  end
  return oldest
end

local queues, rows = {}, {}
for _, queue in ipairs(redis.call('HKEYS', base .. 'queues')) do queues[queue] = true end
for _, field in ipairs(redis.call('HKEYS', base .. 'counts')) do
  if sub(field, 1, 1) == 'o' then queues[sub(field, 2)] = true end
end
for queue in pairs(queues) do
  local set, oldest = settings(queue), oldest_ready(queue)
  if oldest or next(set) then
    rows[#rows + 1] = {
      queue, set.paused or 0, set.concurrency or false, set.jobs or false, set.period or 0, oldest or false,
    }
  end
end
return rows
