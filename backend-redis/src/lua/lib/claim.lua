-- Takes jobs out of their lanes.

local PROMOTE_LIMIT = 1000
-- A job's size is not known until it is read, so jobs are claimed ahead a few at a time.
local STEP_AHEAD, MOST_BYTES_AHEAD = 64, 8 * 1024 * 1024

-- Makes a queue's earliest due jobs ready.
---@param queue string
local function promote(queue)
  local key = base .. 'scheduled:' .. queue
  local due = redis.call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, PROMOTE_LIMIT)
  if #due == 0 then return end
  for _, member in ipairs(due) do
    local values, order = destination(queue, sub(member, 25), now)
    add(values, order, sub(member, 1, 24))
  end
  send_batches()
  redis.call('ZREMRANGEBYRANK', key, 0, #due - 1)
end

-- Moves a cursor to its lane's next member, reading a page when it must. The member is kept as
-- numbers because Lua compares strings by the server's locale.
---@param cursor Cursor
---@param page_size integer
local function advance(cursor, page_size)
  cursor.at = cursor.at + 1
  if cursor.at > #cursor.page then
    cursor.page = redis.call('ZRANGE', cursor.key, cursor.taken, cursor.taken + page_size - 1)
    cursor.at = 1
  end
  cursor.member = cursor.page[cursor.at]
  if cursor.member then
    cursor[1], cursor[2], cursor[3], cursor[4] = unpack_bytes('>I6I6I6I6', cursor.member)
  end
end

---@param a Cursor
---@param b Cursor
---@return boolean
local function precedes(a, b)
  for i = 1, 4 do
    if a[i] ~= b[i] then return a[i] < b[i] end
  end
  return false
end

-- The first `limit` members of several lanes together, and the cursor that each came from.
---@param cursors Cursor[]
---@param limit number
---@return string[] members
---@return Cursor[] sources
local function merge(cursors, limit)
  local members, sources, page_size = {}, {}, math.ceil(limit / #cursors) + 1
  for _, cursor in ipairs(cursors) do advance(cursor, page_size) end
  for n = 1, limit do
    local best
    for _, cursor in ipairs(cursors) do
      if cursor.member and (not best or precedes(cursor, best)) then best = cursor end
    end
    if not best then break end
    members[n], sources[n], best.taken = best.member, best, best.taken + 1
    advance(best, page_size)
  end
  return members, sources
end

-- A cursor for each of these lanes of a queue that has jobs.
---@param queue string
---@param lanes string[]
---@return Cursor[]
local function open_cursors(queue, lanes)
  local cursors = {}
  for first = 1, #lanes, CHUNK do
    local last = math.min(first + CHUNK - 1, #lanes)
    for n, used in ipairs(redis.call('SMISMEMBER', base .. 'lanes:' .. queue, unpack(lanes, first, last))) do
      if used == 1 then
        local lane = lanes[first + n - 1]
        cursors[#cursors + 1] = { lane = lane, key = base .. lane_name(queue, lane), page = {}, at = 0, taken = 0 }
      end
    end
  end
  return cursors
end

-- How many of these records come before the first of a job that is never claimed ahead.
---@param records Fetched
---@return integer
local function fit_ahead(records)
  local byte = string.byte
  for n = 1, #records do
    local record = records[n]
    if record and byte(record, NEVER_AHEAD) == 1 then return n - 1 end
  end
  return #records
end

-- Moves up to `limit` jobs from these lanes of a queue to `claimed`.
---@param queue string
---@param lanes string[]
---@param limit number
---@param is_ahead boolean
---@param claimed Claimed
---@return integer jobs
---@return integer bytes The size of their arguments.
---@return boolean barred Whether it stopped at a job that is never claimed ahead.
local function take(queue, lanes, limit, is_ahead, claimed)
  local cursors = limit > 0 and open_cursors(queue, lanes) or {}
  if #cursors == 0 then return 0, 0, false end

  local members, sources
  if #cursors == 1 then
    members, sources = redis.call('ZRANGE', cursors[1].key, 0, limit - 1), {}
    cursors[1].taken = #members
  else
    members, sources = merge(cursors, limit)
  end
  local ids = {}
  for n = 1, #members do ids[n] = sub(members[n], 9) end
  local records = fetch('jobs', ids)
  local jobs = is_ahead and fit_ahead(records) or #ids
  for n = #ids, jobs + 1, -1 do
    local cursor = sources[n] or cursors[1]
    ids[n], cursor.taken = nil, cursor.taken - 1
  end

  for _, cursor in ipairs(cursors) do
    if cursor.taken > 0 then
      redis.call('ZREMRANGEBYRANK', cursor.key, 0, cursor.taken - 1)
      if redis.call('EXISTS', cursor.key) == 0 then
        redis.call('SREM', base .. 'lanes:' .. queue, cursor.lane)
      end
    end
  end

  local args, all_ids, all_records, all_args = fetch_all('args', ids), claimed.ids, claimed.records, claimed.args
  local before, bytes = #all_ids, 0
  for n = 1, jobs do
    local at, text = before + n, args[n]
    all_ids[at], all_records[at], all_args[at], bytes = ids[n], records[n], text, bytes + #text
  end
  return jobs, bytes, jobs < #members
end

-- Adds the jobs taken for `wants` to `claimed`, in order.
---@param wants Want[]
---@param kinds string[]
---@param take_suspect boolean
---@param claimed Claimed
local function claim(wants, kinds, take_suspect, claimed)
  local suspects = {}
  for n, kind in ipairs(kinds) do suspects[n] = kind .. SUSPECT end
  for _, want in ipairs(wants) do
    local queue, before = want.queue, #claimed.ids
    promote(queue)
    local limit, ahead = room(want)
    if take_suspect then
      local jobs, _, barred = take(queue, suspects, math.min(limit + ahead, 1), limit == 0, claimed)
      take_suspect = jobs == 0
      if limit > 0 then limit = limit - jobs else ahead = barred and 0 or ahead - jobs end
    end
    local more, bytes = take(queue, kinds, limit, false, claimed) == limit, 0
    while more and ahead > 0 and bytes < MOST_BYTES_AHEAD do
      local step = math.min(ahead, STEP_AHEAD)
      local jobs, size = take(queue, kinds, step, true, claimed)
      more, ahead, bytes = jobs == step, ahead - step, bytes + size
    end
    count_claims(queue, #claimed.ids - before)
  end
end

