// Preloaded into Node programs that would listen on every interface, to keep them on this one.
const { Server } = require("node:net");
const listen = Server.prototype._listen2;
Server.prototype._listen2 = function (_address, port, _family, ...rest) {
  return listen.call(this, "127.0.0.1", port, 4, ...rest);
};
