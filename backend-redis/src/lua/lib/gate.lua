-- Ends a script, before it writes, if the server could lose the write. See durability.rs.
--
-- It takes two values off the end of ARGV: '1' to refuse a server that evicts or forgets; and
-- whether the caller will wait for a replica ('1' or '0'), or '' if that does not matter. A caller
-- that has it wrong gets the status WRONGWAIT.
do
  local waits = table.remove(ARGV)
  local refuses = table.remove(ARGV) == '1'
  if refuses or waits ~= '' then
    local _, risk, replica = inspect()
    if refuses and risk then return redis.error_reply(risk .. ' jobs') end
    if waits ~= '' and replica and not may_wait() then return redis.error_reply('NOWAIT for a replica') end
    if waits == (replica and '0' or '1') then return { ok = 'WRONGWAIT' } end
    -- WAIT covers only what its own connection has written. This changes nothing, but makes it cover
    -- the earlier write that a retry or a duplicate finds.
    if waits == '1' then redis.call('HSET', base .. 'format', 'oldest_usable', oldest_usable or OLDEST_USABLE) end
  end
end

