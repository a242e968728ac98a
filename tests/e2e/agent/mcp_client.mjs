// Makes the tool calls on standard input through the official SDK, and prints what came back.
//     node mcp_client.mjs SDK_FOLDER 1|2 COMMAND...
// Each call is a name, its arguments and the SDK's options. The number is the SDK's major version.
import {readFileSync} from "node:fs";
import {createRequire} from "node:module";

const [folder, major, command, ...args] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const from = (first, second) => require(`@modelcontextprotocol/${major === "1" ? first : second}`);
const {Client} = from("sdk/client/index.js", "client");
const {StdioClientTransport} = from("sdk/client/stdio.js", "client/stdio");

const client = new Client({name: "test", version: "1"}, {versionNegotiation: {mode: "auto"}});
await client.connect(new StdioClientTransport({command, args}));
if (major === "1")
    await client.ping();
const {tools} = await client.listTools();
const results = [], progress = [];
for (const [name, input, given] of JSON.parse(readFileSync(0, "utf8"))) {
    const options = {...given, onprogress: notice => progress.push(notice.progress)};

    results.push(await client.callTool({name, arguments: input},
                                       ...(major === "1" ? [undefined, options] : [options]))
                     .catch(error => ({thrown: error.message})));
}
const revision = client.getNegotiatedProtocolVersion?.();
await client.close();
console.log(JSON.stringify({tools: tools.map(tool => tool.name), results, progress, revision}));
