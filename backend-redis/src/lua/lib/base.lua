-- Begins every script. docs/redis.md lists the keys, and record.rs the bytes of a job's record.
--
-- KEYS[1] is the start of every key's name, and is never a key itself. While a Cluster moves a
-- slot it refuses calls that name a missing key, so no script can run on half of the store.
local base = KEYS[1]

-- The format that this release writes, and the oldest format whose releases can still use that.
local VERSION, OLDEST_USABLE = 2, 2

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local ARGV, sub = ARGV, string.sub

-- `unpack` fails at 8,000 values. This is even, so that pairs stay together.
local CHUNK = 4000

-- The values of `ids` in a hash, with false for each that is missing.
---@param name string
---@param ids string[]
---@return Fetched
local function fetch(name, ids)
  local values, count = {}, #ids
  for first = 1, count, CHUNK do
    local chunk = redis.call('HMGET', base .. name, unpack(ids, first, math.min(first + CHUNK - 1, count)))
    if count <= CHUNK then return chunk end
    for i = 1, #chunk do values[first + i - 1] = chunk[i] end
  end
  return values
end

-- The same, for values that must exist.
---@param name string
---@param ids string[]
---@return string[]
local function fetch_all(name, ids)
  local values = fetch(name, ids)
  for i = 1, #ids do
    if not values[i] then error({ err = 'DAMAGED a job is missing from ' .. base .. name }) end
  end
  return values
end

-- Runs `command` on a key with any number of values.
---@param command string
---@param name string
---@param values Value[]
local function apply(command, name, values)
  local count = #values
  for first = 1, count, CHUNK do
    redis.call(command, base .. name, unpack(values, first, math.min(first + CHUNK - 1, count)))
  end
end

