// Solves an ALTCHA (version 2, PBKDF2/SHA-256) challenge. WebCrypto does the work off the main thread.

const BATCH_SIZE = 32;

const decodeHex = (hex) => Uint8Array.from(hex.match(/../g), (pair) => parseInt(pair, 16));
const encodeHex = (buffer) => Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");

async function deriveKey({ nonce, salt, cost, keyLength }, counter) {
  const password = decodeHex(nonce + counter.toString(16).padStart(8, "0"));
  const key = await crypto.subtle.importKey("raw", password, "PBKDF2", false, ["deriveBits"]);
  const algorithm = { name: "PBKDF2", hash: "SHA-256", salt: decodeHex(salt), iterations: cost };
  return { counter, derivedKey: encodeHex(await crypto.subtle.deriveBits(algorithm, key, keyLength * 8)) };
}

/** Resolves to the payload that the server expects in the form field `altcha`. */
export async function solveChallenge(challenge) {
  const { parameters } = challenge;
  for (let firstCounter = 0; ; firstCounter += BATCH_SIZE) {
    const candidates = Array.from({ length: BATCH_SIZE }, (_, offset) => deriveKey(parameters, firstCounter + offset));
    const solution = (await Promise.all(candidates)).find((candidate) => candidate.derivedKey.startsWith(parameters.keyPrefix));
    if (solution) return btoa(JSON.stringify({ challenge, solution }));
  }
}
