-- Ends a script, before it reads or writes a job, unless this release may use the store. Checking at
-- connect would not do: a failover can undo the end of a migration under a connected client.
local format = redis.call('HMGET', base .. 'format', 'version', 'oldest_usable')
local version, oldest_usable = tonumber(format[1]), tonumber(format[2])
if not format[1] and not format[2] then
  local made = redis.pcall('HSET', base .. 'format', 'version', VERSION, 'oldest_usable', OLDEST_USABLE)
  if type(made) == 'table' then return redis.error_reply('NOSTORE ' .. made.err) end
elseif not version or not oldest_usable then
  return redis.error_reply('DAMAGED its format is not a whole number')
elseif oldest_usable > VERSION then
  return redis.error_reply('TOONEW ' .. oldest_usable .. ' ' .. VERSION)
elseif version < VERSION then
  return redis.error_reply('NOTMIGRATED ' .. version)
end

