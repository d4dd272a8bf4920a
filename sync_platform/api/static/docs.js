import { byId, element } from "./dom.js";

function kind(schema) {
  const real = schema.anyOf?.find((choice) => choice.type !== "null") ?? schema;
  return real.enum?.join(" | ") ?? real.type;
}

function route(method, path, operation) {
  const body = operation.requestBody?.content["application/json"].schema;
  const fields = [
    ...(operation.parameters ?? []),
    ...Object.entries(body?.properties ?? {}).map(([name, schema]) => ({ name, schema, in: "body", required: body.required.includes(name) })),
  ].map((field) => ({ ...field, input: element("input", { placeholder: kind(field.schema), required: field.required }) }));
  const answer = element("pre", { hidden: true });

  async function send(event) {
    event.preventDefault();
    const given = (place) => fields.filter((field) => field.in === place && field.input.value).map((field) => [field.name, field.input.value]);
    const filled = given("path").reduce((text, [name, value]) => text.replace(`{${name}}`, encodeURIComponent(value)), path);
    const options = { method, body: body && JSON.stringify(Object.fromEntries(given("body"))) };
    const response = await fetch(`.${filled}?${new URLSearchParams(given("query"))}`, options), text = await response.text();
    const isJson = response.headers.get("content-type").includes("json");
    Object.assign(answer, { hidden: false, textContent: `${response.status}\n${isJson ? JSON.stringify(JSON.parse(text), null, 2) : text}` });
  }

  return element("form", { onsubmit: send },
    element("h2", {}, `${method} ${path}`),
    element("p", {}, operation.description),
    ...fields.map((field) => element("label", {}, `${field.name} (${field.in}) `, field.input)),
    element("button", {}, "Send"), answer);
}

const { paths } = await (await fetch("openapi.json")).json();
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) byId("routes").append(route(method.toUpperCase(), path, operation));
}
