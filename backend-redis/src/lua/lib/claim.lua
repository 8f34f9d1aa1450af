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

-- Moves a cursor to its lane's next place, reading a page when it must. The place is kept as
-- numbers because Lua compares strings by the server's locale.
---@param cursor Cursor
---@param page_size integer
local function advance(cursor, page_size)
  cursor.at = cursor.at + 1
  if cursor.at > #cursor.page then
    cursor.page = redis.call('ZRANGE', cursor.key, cursor.taken, cursor.taken + page_size - 1)
    cursor.at = 1
  end
  cursor.place = cursor.page[cursor.at]
  if cursor.place then
    cursor[1], cursor[2], cursor[3], cursor[4] = unpack_bytes('>I6I6I6I6', cursor.place)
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

-- The first `limit` places of several lanes together. Each cursor learns how many were its own.
---@param cursors Cursor[]
---@param limit number
---@return string[]
local function merge(cursors, limit)
  local places, page_size = {}, math.ceil(limit / #cursors) + 1
  for _, cursor in ipairs(cursors) do advance(cursor, page_size) end
  for n = 1, limit do
    local best
    for _, cursor in ipairs(cursors) do
      if cursor.place and (not best or precedes(cursor, best)) then best = cursor end
    end
    if not best then break end
    places[n], best.taken = best.place, best.taken + 1
    advance(best, page_size)
  end
  return places
end

-- Moves the ids of up to `limit` jobs from these lanes of a queue to `ids`, and says how many.
---@param queue string
---@param lanes string[]
---@param limit number
---@param ids string[]
---@return integer
local function take(queue, lanes, limit, ids)
  if limit == 0 then return 0 end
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
  if #cursors == 0 then return 0 end

  local places
  if #cursors == 1 then
    places = redis.call('ZRANGE', cursors[1].key, 0, limit - 1)
    cursors[1].taken = #places
  else
    places = merge(cursors, limit)
  end
  local size = #ids
  for n = 1, #places do ids[size + n] = sub(places[n], 9) end
  for _, cursor in ipairs(cursors) do
    if cursor.taken > 0 then
      redis.call('ZREMRANGEBYRANK', cursor.key, 0, cursor.taken - 1)
      if redis.call('EXISTS', cursor.key) == 0 then
        redis.call('SREM', base .. 'lanes:' .. queue, cursor.lane)
      end
    end
  end
  return #places
end

-- Reads the arguments of the ids that have none yet, and returns their size.
---@param ids string[]
---@param args string[]
---@return integer
local function read_args(ids, args)
  local before, bytes = #args, 0
  if before == #ids then return 0 end
  local unread = {}
  for n = before + 1, #ids do unread[n - before] = ids[n] end
  for n, text in ipairs(fetch_all('args', unread)) do
    args[before + n], bytes = text, bytes + #text
  end
  return bytes
end

-- The ids and the arguments of the jobs taken for `wants`, in order.
---@param wants Want[]
---@param kinds string[]
---@param take_suspect boolean
---@return string[] ids
---@return string[] args
local function claim(wants, kinds, take_suspect)
  local ids, args, suspects = {}, {}, {}
  for n, kind in ipairs(kinds) do suspects[n] = kind .. SUSPECT end
  for _, want in ipairs(wants) do
    local queue, before = want.queue, #ids
    promote(queue)
    local limit, ahead = room(want)
    if take_suspect and take(queue, suspects, math.min(limit + ahead, 1), ids) == 1 then
      take_suspect = false
      if limit > 0 then limit = limit - 1 else ahead = ahead - 1 end
    end
    local more, bytes = take(queue, kinds, limit, ids) == limit, 0
    read_args(ids, args)
    while more and ahead > 0 and bytes < MOST_BYTES_AHEAD do
      local step = math.min(ahead, STEP_AHEAD)
      more, ahead = take(queue, kinds, step, ids) == step, ahead - step
      bytes = bytes + read_args(ids, args)
    end
    count_claims(queue, #ids - before)
  end
  return ids, args
end

