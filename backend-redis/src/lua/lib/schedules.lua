-- A schedule's next tick is a field of its hash, which is exact, and its score in `ticks`, which gives the order.

-- The next tick, as text. The score stands in for a field that is missing or damaged.
---@param name string
---@return string
local function next_tick(name)
  local next = call('HGET', 'schedule:' .. name, 'next')
  if next and string.find(next, '^%-?%d+$') and math.abs(next + 0) <= 2 ^ 63 then return next end
  return string.format('%.0f', whole(call('ZSCORE', 'ticks', name), 0) or 0)
end

---@param name string
---@param next string
local function set_next_tick(name, next)
  apply('HSET', 'schedule:' .. name, { 'next', next })
  apply('ZADD', 'ticks', { next, name })
end

---@param name string
local function remove_schedule(name)
  apply('ZREM', 'ticks', { name })
  apply('ZREM', 'schedules', { name })
  discard('schedule:' .. name)
end

