-- Puts the rest of a script into a function, which the script's own file ends.
--
-- A function may have 200 locals. And each time a script runs, Lua searches them for each one that an inner
-- function uses. Among nearly 200, that is a seventh of a small exchange. The locals before this file need no
-- search. But the rest may use no more than 60 of them.
return (function()

