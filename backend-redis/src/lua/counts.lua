-- Returns a queue, a state and a number for each that is not zero.
local rows = {}
---@param queue string
---@param state string
---@param jobs number
local function report(queue, state, jobs)
  if jobs > 0 then rows[#rows + 1] = { queue, state, jobs } end
end

local counts = redis.call('HGETALL', base .. 'counts')
for i = 1, #counts, 2 do
  local stage, queue, jobs = sub(counts[i], 1, 1), sub(counts[i], 2), tonumber(counts[i + 1]) --[[@as number]]
  if stage == 'o' then
    local key = base .. 'scheduled:' .. queue
    local ready = redis.call('ZCOUNT', key, '-inf', now)
    local scheduled = redis.call('ZCARD', key) - ready
    ready = ready + in_lanes(queue)
    report(queue, 'scheduled', scheduled)
    report(queue, 'ready', ready)
    report(queue, 'running', jobs - scheduled - ready)
  else
    report(queue, state_of(stage), jobs)
  end
end
return rows
