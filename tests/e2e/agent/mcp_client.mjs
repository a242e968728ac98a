// Makes the tool calls on standard input through the official SDK, and prints what came back.
//     node mcp_client.mjs SDK_FOLDER COMMAND...
import {readFileSync} from "node:fs";
import {createRequire} from "node:module";

const [folder, command, ...args] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const {Client} = require("@modelcontextprotocol/sdk/client/index.js");
const {StdioClientTransport} = require("@modelcontextprotocol/sdk/client/stdio.js");

const client = new Client({name: "test", version: "1"});
await client.connect(new StdioClientTransport({command, args}));
await client.ping();
const {tools} = await client.listTools();
const results = [];
for (const [name, input, timeout] of JSON.parse(readFileSync(0, "utf8"))) {
    results.push(await client.callTool({name, arguments: input}, undefined, {timeout})
                     .catch(error => ({thrown: error.message})));
}
await client.close();
console.log(JSON.stringify({tools: tools.map(tool => tool.name), results}));
