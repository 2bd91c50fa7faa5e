// Faults of HTTP clients, SDKs and SMTP. The clients are real; a loopback server gives the replies.
const http = require("node:http");
const { Anthropic } = require("@anthropic-ai/sdk");
const { GetObjectCommand, S3Client } = require("@aws-sdk/client-s3");
const { SendMessageCommand, SQSClient } = require("@aws-sdk/client-sqs");
const axios = require("axios");
const nodemailer = require("nodemailer");
const { OpenAI } = require("openai");
const { SMTPServer } = require("smtp-server");
const Stripe = require("stripe");

module.exports = async ({ closedPort, port, url, reply }) => {
  const aws = { endpoint: url, region: "eu-west-1", maxAttempts: 1, credentials: { accessKeyId: "dummy", secretAccessKey: "dummy" } };
  const s3 = new S3Client({ ...aws, forcePathStyle: true });
  const sqs = new SQSClient(aws);
  const stripe = new Stripe("dummy", { host: "127.0.0.1", port, protocol: "http", maxNetworkRetries: 0, telemetry: false });
  const llm = { baseURL: url, apiKey: "dummy", maxRetries: 0 };
  const closed = `http://127.0.0.1:${closedPort}`;
  let refusal = {};
  const refuse = (step) => (...given) => given.at(-1)(refusal.step === step ? refusal.error : null, { user: "u" });
  const smtp = new SMTPServer({
    authOptional: true, allowInsecureAuth: true, disableReverseLookup: true, disabledCommands: ["STARTTLS"],
    onAuth: refuse("auth"), onMailFrom: refuse("from"), onRcptTo: refuse("to"),
    onData: (stream, _, done) => stream.resume().on("end", () => refuse("data")(done)),
  });
  await new Promise((listening) => smtp.listen(0, "127.0.0.1", listening));

  async function callPartner(address, options) {
    await axios.get(address, options);
  }
  async function deliverWebhook(address, options) {
    const response = await fetch(address, options);
    if (!response.ok) throw new Error(`Webhook ${address} answered ${response.status}: ${await response.text()}`);
    await response.json();
  }
  async function download(v, Bucket = "uploads") {
    await s3.send(new GetObjectCommand({ Bucket, Key: `${v.word}/${v.file}.pdf` }));
  }
  async function publish(v) {
    await sqs.send(new SendMessageCommand({ QueueUrl: `${url}/1/events`, MessageBody: v.name }));
  }
  async function charge(v) {
    await stripe.paymentIntents.create({ amount: v.n, currency: "eur" });
  }
  async function summarise(v, options) {
    await new OpenAI({ ...llm, ...options }).chat.completions.create({ model: "gpt-4o", messages: [] });
  }
  async function classify() {
    await new Anthropic(llm).messages.create({ model: "a-model", max_tokens: 9, messages: [] });
  }
  async function sendMail(to, options) {
    const server = { host: "127.0.0.1", port: smtp.server.address().port, name: "worker", auth: { user: "u", pass: "p" } };
    await nodemailer.createTransport({ ...server, ...options }).sendMail({ from: "shop@example.com", to, text: "Hello" });
  }
  const after = (answer, action) => (v) => { reply(...answer(v)); return action(v); };
  const partner = (v) => callPartner(`${url}/orders/${v.n}`, { timeout: 100 + v.small * 10, maxRedirects: 3 });
  const webhook = (v) => deliverWebhook(`${url}/hooks/${v.slug}`, { signal: AbortSignal.timeout(300) });
  const s3Says = (status, code, say) => after((v) => [status, `<Error><Code>${code}</Code><Message>${say(v)}</Message></Error>`], download);
  const sqsSays = (type, say) => after((v) => [400, { __type: `com.amazonaws.sqs#${type}`, message: say(v) }], publish);
  const stripeSays = (status, type, say) => after((v) => [status, { error: { type, message: say(v) } }], charge);
  const openaiSays = (status, say) => after((v) => [status, { error: { message: say(v) } }], summarise);
  const anthropicSays = (status, type, say) => after((v) => [status, { type: "error", error: { type, message: say(v) }, request_id: `req_${v.token}` }], classify);
  const smtpSays = (step, responseCode, say) => (v) => {
    refusal = { step, error: Object.assign(new Error(say(v)), { responseCode }) };
    return sendMail(v.email);
  };
  const twoAddresses = (_host, _options, done) => done(null, ["127.0.0.1", "127.0.0.2"].map((address) => ({ address, family: 4 })));

  return {
    ...Object.fromEntries([401, 404, 429, 500, 503].map((status) => [`axios ${status}`, [`${status}`, after(() => [status, {}], partner)]])),
    "axios timeout": ["timeout", after(() => ["hang"], partner)],
    "axios hang-up": ["hang up", after(() => ["close"], partner)],
    "axios refused": ["ECONNREFUSED", (v) => callPartner(`${closed}/${v.n}`)],
    "axios redirect loop": ["redirects", after(() => [302, "", { location: url }], partner)],
    "axios invalid url": ["Invalid URL", (v) => callPartner(v.slug)],
    "axios tls to plain port": ["SSL", (v) => callPartner(`https://127.0.0.1:${port}/${v.n}`)],
    "http refused on two addresses": ["AggregateError", () => new Promise((_, reject) => {
      http.get({ host: "localhost", port: closedPort, lookup: twoAddresses, autoSelectFamily: true }).on("error", reject);
    })],
    "fetch refused": ["fetch failed", (v) => deliverWebhook(`${closed}/${v.n}`)],
    "fetch timeout": ["timeout", after(() => ["hang"], webhook)],
    "fetch invalid url": ["parse URL", (v) => deliverWebhook(`${v.host}/${v.slug}`)],
    "fetch html as json": ["JSON", after((v) => [200, `<${["html", "!DOCTYPE html", "h1", "body"][v.small - 1]}>${v.name} is away`], webhook)],
    "fetch cut json": ["JSON", after((v) => [200, `{"name":"${v.name}`], webhook)],
    "fetch 410": ["410", after((v) => [410, { error: "subscription_removed", id: v.uuid }], webhook)],
    "fetch 422 signature": ["422", after((v) => [422, { error: "bad_signature", at: v.date }], webhook)],
    "fetch 422 duplicate": ["422", after((v) => [422, { error: "duplicate_event", at: v.date }], webhook)],
    "fetch 502 page": ["502", after((v) => [502, `<html><head><title>502 Bad Gateway</title></head><body>Ray ID: ${v.hex.slice(8)}</body></html>`], webhook)],
    "s3 no such key": ["key", s3Says(404, "NoSuchKey", () => "The specified key does not exist.")],
    "s3 no such bucket": ["bucket", s3Says(404, "NoSuchBucket", () => "The specified bucket does not exist")],
    "s3 denied": ["authorized", s3Says(403, "AccessDenied", (v) => `User: arn:aws:sts::123456789012:assumed-role/worker/i-${v.hex} is not authorized to perform: s3:GetObject on resource: "arn:aws:s3:::uploads/${v.word}/${v.file}.pdf" because no identity-based policy allows the s3:GetObject action`)],
    "s3 slow down": ["reduce", s3Says(503, "SlowDown", () => "Please reduce your request rate.")],
    "s3 expired token": ["expired", s3Says(400, "ExpiredToken", () => "The provided token has expired.")],
    "s3 empty 403": ["Unknown", after(() => [403, ""], download)],
    "s3 no bucket given": ["Bucket", (v) => download(v, "")],
    "sqs no queue": ["queue", sqsSays("QueueDoesNotExist", () => "The specified queue does not exist.")],
    "sqs clock skew": ["Signature", sqsSays("InvalidSignatureException", (v) => { const t = v.date.replace(/[-:]|\.\d+/g, ""); return `Signature expired: ${t} is now earlier than ${t} (${t} - 5 min.)`; })],
    "sqs bad checksum": ["MD5|Checksum", after((v) => [200, { MD5OfMessageBody: v.hex, MessageId: v.uuid }], publish)],
    "stripe declined": ["declined", stripeSays(402, "card_error", () => "Your card was declined.")],
    "stripe no funds": ["funds", stripeSays(402, "card_error", () => "Your card has insufficient funds.")],
    "stripe no customer": ["customer", stripeSays(404, "invalid_request_error", (v) => `No such customer: 'cus_${v.token.slice(0, 14)}'`)],
    "stripe no price": ["price", stripeSays(404, "invalid_request_error", (v) => `No such price: 'price_1${v.token}'`)],
    "stripe refunded": ["refunded", stripeSays(400, "invalid_request_error", (v) => `Charge ch_3${v.token} has already been refunded.`)],
    "stripe refund too large": ["greater", stripeSays(400, "invalid_request_error", (v) => `Refund amount (€${v.n.toLocaleString("en")}.50) is greater than charge amount (€${v.small}.00)`)],
    "stripe idempotency": ["idempotent", stripeSays(400, "idempotency_error", (v) => `Keys for idempotent requests can only be used with the same parameters they were first used with. Try using a key other than 'order-${v.nanoid}' if you meant to execute a different request.`)],
    "stripe bad key": ["API Key", stripeSays(401, "invalid_request_error", (v) => `Invalid API Key provided: sk_test_********************${v.token.slice(0, 4)}`)],
    "stripe hang-up": ["connection", after(() => ["close"], charge)],
    "stripe bad signature": ["signature", (v) => stripe.webhooks.constructEvent(v.name, `t=${v.n},v1=${v.hex}`, "dummy")],
    "openai tokens per minute": ["TPM", openaiSays(429, (v) => `Rate limit reached for gpt-4o in organization org-${v.token} on tokens per min (TPM): Limit 30000, Used ${v.n}, Requested ${v.small}02. Please try again in ${["426ms", "1.8s", "1m12.5s", "20s"][v.small - 1]}.`)],
    "openai requests per minute": ["RPM", openaiSays(429, (v) => `Rate limit reached for gpt-4o in organization org-${v.token} on requests per min (RPM): Limit 500, Used 500, Requested 1. Please try again in ${v.small}20ms.`)],
    "openai quota": ["quota", openaiSays(429, () => "You exceeded your current quota, please check your plan and billing details.")],
    "openai context": ["context", openaiSays(400, (v) => `This model's maximum context length is 128000 tokens. However, your messages resulted in ${128000 + v.n} tokens. Please reduce the length of the messages.`)],
    "openai bad content": ["content", openaiSays(400, (v) => `Invalid type for 'messages[${v.small}].content': expected a string, but got null instead.`)],
    "openai server error": ["server had", openaiSays(500, (v) => `The server had an error processing your request. (Please include the request ID req_${v.hex} in your email.)`)],
    "openai timeout": ["timed out", after(() => ["hang"], (v) => summarise(v, { timeout: 50 }))],
    "openai refused": ["Connection error", (v) => summarise(v, { baseURL: closed })],
    "anthropic overloaded": ["Overloaded", anthropicSays(529, "overloaded_error", () => "Overloaded")],
    "anthropic too long": ["too long", anthropicSays(400, "invalid_request_error", (v) => `prompt is too long: ${200000 + v.n} tokens > 200000 maximum`)],
    "anthropic credit": ["credit", anthropicSays(400, "invalid_request_error", () => "Your credit balance is too low to access the API.")],
    "anthropic tool result": ["tool_use", anthropicSays(400, "invalid_request_error", (v) => `messages.${v.small}: \`tool_use\` ids were found without \`tool_result\` blocks immediately after: toolu_01${v.token}.`)],
    "smtp unknown user": ["550", smtpSays("to", 550, (v) => `5.1.1 <${v.email}>: Recipient address rejected: User unknown`)],
    "smtp mailbox full": ["552", smtpSays("to", 552, (v) => `5.2.2 The recipient's inbox is out of storage space. ${v.hex.slice(0, 13)}-${v.token}.${v.n} - gsmtp`)],
    "smtp greylisted": ["450", smtpSays("to", 450, (v) => `4.2.0 <${v.email}>: Greylisted for ${v.small * 60} seconds`)],
    "smtp relay denied": ["550", smtpSays("to", 550, (v) => `5.7.1 Relaying to ${v.host} denied`)],
    "smtp bad login": ["535", smtpSays("auth", 535, () => "5.7.8 Username and Password not accepted")],
    "smtp spam": ["554", smtpSays("data", 554, (v) => `5.7.1 Message rejected as spam, score ${v.small}.${v.n % 10}, id=${v.hex.slice(0, 10).toUpperCase()}`)],
    "smtp no recipients": ["No recipients", () => sendMail("")],
    "smtp no greeting": ["Greeting", (v) => sendMail(v.email, { port, greetingTimeout: 50 })],
  };
};
