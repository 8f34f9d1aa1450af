---@meta
-- What the server gives a script, as far as these scripts use it.

---@alias Value string|number

---@type string[]
KEYS = {}

---@type string[]
ARGV = {}

redis, struct, cmsgpack = {}, {}, {}

---@param command string
---@param ... Value
---@return any
function redis.call(command, ...) end

---@param command string
---@param ... Value
---@return any
function redis.pcall(command, ...) end

---@param command Value
---@param ... Value
---@return boolean
function redis.acl_check_cmd(command, ...) end

---@param message string
---@return { err: string }
function redis.error_reply(message) end

---@param format string
---@param ... Value
---@return string
function struct.pack(format, ...) end

---@param format string
---@param bytes string
---@param at? integer
---@return any ...
function struct.unpack(format, bytes, at) end

---@param ... any
---@return string
function cmsgpack.pack(...) end

---@param bytes string
---@return any ...
function cmsgpack.unpack(bytes) end
