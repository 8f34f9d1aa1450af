-- Who holds each unique key. A script reads the keys that it needs together, and writes them together.
--
-- A value of `unique` is the holder's id, and then the end of its window if it has one. `windows` has the
-- keys by those ends.

local uniques = {}
on_first_use(uniques, function()
  -- The value of each key that has been read, and the keys whose values have been set.
  ---@type table<string, string|false>, table<string, true>
  local values, changed = {}, {}

  -- Reads several keys at once, ahead of the other functions.
  ---@param keys string[]
  function uniques.preload(keys)
    local unread = {}
    for _, key in ipairs(keys) do
      if values[key] == nil then unread[#unread + 1], values[key] = key, false end
    end
    for n, value in ipairs(fetch_for_update('unique', unread)) do values[unread[n]] = value end
  end

  ---@param key string
  ---@return string|false
  local function value_of(key)
    if values[key] == nil then uniques.preload({ key }) end
    return values[key]
  end

  ---@param key string
  ---@return string|false
  function uniques.holder(key)
    local value = value_of(key)
    return value and (#value == 16 or #value == 22 and unpack_bytes('>I6', value, 17) > now) and sub(value, 1, 16)
  end

  -- Gives a job its unique key.
  ---@param job Job
  ---@param window? number
  function uniques.take(job, window)
    value_of(job.unique) -- An undo needs the old value.
    local ends = window and struct.pack('>I6', resolve('after', window)) or ''
    values[job.unique], changed[job.unique] = job.id .. ends, true
  end

  -- Frees a job's unique key, if it still holds that. A key with a window has a longer value.
  ---@param job Job
  function uniques.free(job)
    if value_of(job.unique) == job.id then values[job.unique], changed[job.unique] = false, true end
  end

  -- Adds the changes to the batches.
  function uniques.send()
    for key in pairs(changed) do
      local value = values[key]
      add(batch(value and 'HSET' or 'HDEL', 'unique', NOTED), key, value or nil)
      if value and #value > 16 then
        add(batch('ZADD', 'windows'), digits((unpack_bytes('>I6', value, 17))), key)
      elseif value then
        add(batch('ZREM', 'windows'), key)
      end
    end
    values, changed = {}, {}
  end
end)

