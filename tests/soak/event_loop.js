// The node program of the soak. Its digests go through zlib, and so through the thread pool.
"use strict";
const crypto = require("crypto");
const readline = require("readline");
const util = require("util");
const zlib = require("zlib");

const commands = {
    async digest(size) {
        const packed = await util.promisify(zlib.deflate)(Buffer.alloc(size, "x"));
        const unpacked = await util.promisify(zlib.inflate)(packed);
        return crypto.createHash("sha256").update(unpacked).digest("hex");
    },
    sleep: (ms) => new Promise((resolve) => setTimeout(resolve, ms, "slept")),
};

readline.createInterface({input: process.stdin}).on("line", async (line) => {
    const [name, number] = line.split(" ");
    console.log(await commands[name](Number(number)));
});
console.log("ready");
