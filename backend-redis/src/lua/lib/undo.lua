-- Makes a script all or nothing, which Redis does not: a script that fails keeps its earlier writes.
--
-- Each write first notes what it replaces, and makes sure that the user may write that back. If the
-- script then fails, for a missing permission, a key of the wrong type or an error in Lua,
-- `atomically` writes the notes back. Nothing else can stop a script that has written: the server
-- refuses to kill it or to fail it for memory, and a replica or a restart gets all of it or none.

-- A write reads what it replaces, unless its caller says one of these: its members are not there
-- yet, they came from `fetch_for_update`, or they are all there with a score of 0. Most jobs' writes do, for speed.
local NEW, NOTED, UNSCORED = 'new', 'noted', '0'

local OPPOSITE = { HSET = 'HDEL', HDEL = 'HSET', ZADD = 'ZREM', ZREM = 'ZADD', SADD = 'SREM', SREM = 'SADD' }

-- A note is a key's name, some of its members, and what they held: a list, one value for them all, or
-- false if they were not there. The members may be the values of a write, whose command then follows.
---@type any[][]
local notes = {}
-- The last command that wrote to each key; the commands that the user may run; and what `discard` got.
---@type table<string, string>, table<string, boolean>, table<string, string[]|true>
local written, allowed, discards = {}, {}, {}

---@param command string
---@param name string
local function require_right(command, name)
  if allowed[command] then return end
  last_name = name
  -- The key also stands in for the values, which UNLINK takes for more keys.
  local key = base .. name
  if not may_run(command, key, key, key) then error('the user may not run ' .. command, 0) end
  allowed[command] = true
end

---@param command string
---@param name string
---@param values Value[]
---@return integer members How many it added or removed.
local function send(command, name, values)
  local count, changed = #values, 0
  for first = 1, count, CHUNK do
    changed = changed + call(command, name, unpack(values, first, count - first < CHUNK and count or first + CHUNK - 1))
    written[name], allowed[command] = command, true
  end
  return changed
end

-- The fields or members among the values of a write.
---@param command string
---@param values Value[]
---@return string[]
local function members_of(command, values)
  if command ~= 'HSET' and command ~= 'ZADD' then return values end
  local members, offset = {}, command == 'HSET' and 1 or 0
  for n = 1, #values / 2 do members[n] = values[2 * n - offset] end
  return members
end

-- Like `fetch`, for fields that the script may write as NOTED. Neither list may change afterwards.
---@param name string
---@param ids string[]
---@return Fetched
local function fetch_for_update(name, ids)
  local values = fetch(name, ids)
  notes[#notes + 1] = { name, ids, values }
  return values
end

-- Runs a command of OPPOSITE on a key, with any number of values. The list may not change afterwards.
---@param command WriteCommand
---@param name string
---@param values Value[]
---@param before? string NEW, NOTED or UNSCORED.
local function apply(command, name, values, before)
  if not values[1] then return end
  require_right(OPPOSITE[command], name)
  if not values[2] and (command == 'SADD' or command == 'SREM') then
    -- The reply says whether the member was there, which saves a command.
    if send(command, name, values) == 1 then notes[#notes + 1] = { name, values, command == 'SREM' and '' } end
    return
  elseif before == NEW then
    notes[#notes + 1] = { name, values, false, command }
  elseif before == UNSCORED then
    notes[#notes + 1] = { name, values, '0', command }
  elseif not before then
    local members, sort = members_of(command, values), sub(command, 1, 1)
    local read = sort == 'H' and 'HMGET' or sort == 'Z' and 'ZMSCORE' or 'SMISMEMBER'
    notes[#notes + 1] = { name, members, fetch(name, members, read) }
  end
  send(command, name, values)
end

-- Removes the first members of a sorted set, given them and their scores, or one score for them all.
---@param name string
---@param members string[]
---@param scores string[]|string
local function remove_first(name, members, scores)
  if not members[1] then return end
  require_right('ZADD', name)
  notes[#notes + 1] = { name, members, scores }
  call('ZREMRANGEBYRANK', name, '0', string.format('%d', #members - 1))
  written[name] = 'ZREM'
end

-- Removes members of a sorted set whose scores are all 0. They are in order, with no others between them.
---@param name string
---@param members string[]
local function remove_stretch(name, members)
  require_right('ZADD', name)
  notes[#notes + 1] = { name, members, '0' }
  local removed = call('ZREMRANGEBYLEX', name, '[' .. members[1], '[' .. members[#members])
  written[name] = 'ZREM'
  -- A damaged score takes a member out of that order.
  if removed < #members then send('ZREM', name, members) end
end

-- Removes a key or a field of a hash once the script has succeeded, so it can be read until then.
-- This is for what may be too large to note, and what nothing refers to any longer. It first rules
-- out both ways in which the removal could fail.
---@param name string
---@param field? string
local function discard(name, field)
  local fields = discards[name]
  if not fields then
    require_right(field and 'HDEL' or 'UNLINK', name)
    if field then call('HLEN', name) end
    fields = not field or {}
    discards[name] = fields
  end
  if fields ~= true then fields[#fields + 1] = field end
end

---@param note any[]
local function write_back(note)
  local name, members, old = note[1], note[2], note[3]
  local sort, present, absent = sub(written[name], 1, 1), {}, {}
  for n, member in ipairs(note[4] and members_of(note[4], members) or members) do
    local value, at = type(old) == 'table' and old[n] or type(old) == 'string' and old, #present
    if not value or value == 0 then
      absent[#absent + 1] = member
    elseif sort == 'S' then
      present[at + 1] = member
    else
      present[at + (sort == 'H' and 1 or 2)], present[at + (sort == 'H' and 2 or 1)] = member, value
    end
  end
  local adding = sort == 'H' and 'HSET' or sort .. 'ADD'
  send(OPPOSITE[adding], name, absent)
  send(adding, name, present)
end

-- Returns what `work` does. If that fails, undoes its writes and returns the error UNDONE.
---@param work fun(): any
---@return any
local function atomically(work)
  local succeeded, result = pcall(work)
  if not succeeded then
    local cause = type(result) == 'table' and result.err or result
    local message = string.format('UNDONE %s (the last key was %s%s)', tostring(cause), base, last_name)
    for n = #notes, 1, -1 do
      if written[notes[n][1]] then write_back(notes[n]) end
    end
    return redis.error_reply((string.gsub(message, '%c', ' ')))
  end
  for name, fields in pairs(discards) do
    if fields == true then call('UNLINK', name) else send('HDEL', name, fields) end
  end
  return result
end

