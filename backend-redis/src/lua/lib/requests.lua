-- What a worker has been asked to do: whether to stop, the time to be gone by, whether to be quiet, and how
-- often it has been asked that. What is damaged counts as not asked.
---@param worker string
---@return [integer, number|false, integer, number]
local function requests_of(worker)
  local asked = call('HMGET', 'worker:' .. worker, 'stop', 'stop_at', 'quiet', 'quiet_requests')
  return { asked[1] and 1 or 0, whole(asked[2], 0) or false, asked[3] == '1' and 1 or 0, whole(asked[4], 0) or 0 }
end

