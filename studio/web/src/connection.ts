// The WebSocket: requests out, messages into the store, and reconnecting.

import type { Command, Exported, Message, Proposal, Reply } from "./protocol";
import { addSamples, clearSamples } from "./samples";
import { connected, metrics, hello, NO_METRICS, notice, state } from "./store";

const [FIRST_WAIT, LONGEST_WAIT] = [250, 5000];
const OFFLINE = { error: "The studio is not connected.", answer: null };

type Outcome = Pick<Reply, "error" | "answer">;
export type Answered<T> = { error: string; answer: null } | { error: null; answer: T };

const waiting = new Map<number, (outcome: Outcome) => void>();
let socket: WebSocket | undefined;
let lastId = 0;

export function connect(wait = FIRST_WAIT) {
  const scheme = location.protocol === "https:" ? "wss:" : "ws:";
  socket = new WebSocket(`${scheme}//${location.host}${location.pathname}${location.search}`);
  socket.onmessage = (event: MessageEvent<string>) => {
    wait = FIRST_WAIT;
    receive(JSON.parse(event.data) as Message);
  };
  socket.onclose = () => {
    connected.set(false);
    waiting.forEach((settle) => settle(OFFLINE));
    waiting.clear();
    setTimeout(() => connect(Math.min(2 * wait, LONGEST_WAIT)), wait);
  };
}

function receive(message: Message) {
  switch (message.type) {
    case "hello":
      clearSamples();
      hello.set(message);
      return connected.set(true);
    case "state":
      if (message.runNumber !== state.get()?.runNumber) metrics.set(NO_METRICS);
      return state.set(message);
    case "metrics":
      return metrics.set(message);
    case "samples":
      return addSamples(message);
    case "reply":
      waiting.get(message.id)?.(message);
      waiting.delete(message.id);
  }
}

function ask(command: Command): Promise<Outcome> {
  if (socket?.readyState !== WebSocket.OPEN) return Promise.resolve(OFFLINE);
  const id = ++lastId;
  socket.send(JSON.stringify({ ...command, id }));
  return new Promise((settle) => waiting.set(id, settle));
}

/** Gives the reason for a refusal, or null. */
export const request = async (command: Command) => (await ask(command)).error;
export const propose = (cores?: number) => ask({ op: "optimize", cores }) as Promise<Answered<Proposal>>;
export const exportTo = (folder: string, teejoinPath?: string) => ask({ op: "export", folder, teejoinPath }) as Promise<Answered<Exported>>;

/** Shows a refusal to the user, and tells whether the command was taken. */
export async function send(command: Command): Promise<boolean> {
  const error = await request(command);
  notice.set(error);
  return error === null;
}
