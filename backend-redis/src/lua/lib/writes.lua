-- Writes about runs. In ARGV each list of them is a count and then three values for each write,
-- the first of which begins with the worker, the job and the exchange. See encode.rs.

-- Reads the list at ARGV[at], and adds to `stale` the jobs that are not held under their token.
-- Returns the rest, as their positions in ARGV and their ids, and the position after the list.
-- With `release`, those jobs stop being held.
---@param at integer
---@param stale string[]
---@param release? boolean
---@return integer[] positions
---@return string[] ids
---@return integer after
local function fence(at, stale, release)
  local after = at + 1 + 3 * ARGV[at]
  local groups, group_of = {}, {}
  for i = at + 1, after - 1, 3 do
    local worker, id, exchange = unpack_bytes('c36c16c8', ARGV[i])
    local group = group_of[worker]
    if not group then
      group = { held = 'held:' .. worker, positions = {}, ids = {}, exchanges = {}, size = 0 }
      group_of[worker], groups[#groups + 1] = group, group
    end
    local n = group.size + 1
    group.positions[n], group.ids[n], group.exchanges[n], group.size = i, id, exchange, n
  end

  local positions, ids, size, seen = {}, {}, 0, {}
  for _, group in ipairs(groups) do
    local holds = fetch(group.held, group.ids)
    local released = release and batch('HDEL', group.held)
    for n = 1, group.size do
      local id, hold = group.ids[n], holds[n]
      if hold and not seen[id] and sub(hold, 1, 8) == group.exchanges[n] then
        size = size + 1
        positions[size], ids[size], seen[id] = group.positions[n], id, true
        if released then add(released, id) end
      else
        stale[#stale + 1] = id
      end
    end
  end
  return positions, ids, after
end

---@param at integer
---@param stale string[]
---@return integer after
local function save_checkpoints(at, stale)
  local positions, ids, after = fence(at, stale)
  local records = fetch_all('jobs', ids)
  for n, id in ipairs(ids) do
    local value, advanced = ARGV[positions[n] + 1], ARGV[positions[n] + 2]
    if value == '' then
      add(batch('HDEL', 'checkpoints'), id)
    else
      add(batch('HSET', 'checkpoints'), id, value)
    end
    if advanced == '1' then
      add(batch('HSET', 'jobs'), id, sub(records[n], 1, 27) .. NO_COUNT .. sub(records[n], 32))
    end
  end
  return after
end

---@param at integer
---@param stale string[]
---@return integer after
local function settle(at, stale)
  local positions, ids, after = fence(at, stale, true)
  local records = fetch_all('jobs', ids)
  -- Jobs with no links share one table, for speed. It counts as saved so that `save` does not keep it.
  local spare = { saved = true }
  for n, id in ipairs(ids) do
    local i, job = positions[n], parse(id, records[n], spare)
    local step, suspect, span, tally = unpack_bytes('>c1BI6c16', ARGV[i], 61)
    job.tally, job.history = tally, ARGV[i + 1]
    if job.cause then redis.call('SREM', base .. 'cancels:' .. sub(ARGV[i], 1, 36), id) end
    if settings(job.queue).concurrency then woken[job.queue] = true end
    if FINAL[step] then
      if ARGV[i + 2] ~= '' then add(batch('HSET', 'outputs'), id, ARGV[i + 2]) end
      job.cause = nil
      finalise(job, step, span)
    elseif job.cause then
      finalise(job, 'x', job.keep_after_request)
    else
      if step == 's' then set_due(job, resolve('after', span)) end
      place(job, suspect == 1 and job.kind .. SUSPECT or job.kind, step == 'r' and now)
    end
    if job == spare then put(job) else release() end
  end
  return after
end

