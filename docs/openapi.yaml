openapi: 3.1.0
info:
  title: Seckill
  version: 0.1.0
  description: |
    What a client needs in order to buy: read the sale's status, exchange a session for a pass, and place
    an order. The pages, the admin and the payment page are for browsers and are not described here.

    A 503 means "unknown", never "no": send the same request again, with the same Idempotency-Key.
  license: {name: MIT, identifier: MIT}
servers:
  - url: http://127.0.0.1:8000

paths:
  /api/sales/{slug}:
    parameters: [$ref: "#/components/parameters/Slug"]
    get:
      operationId: getStatus
      summary: A sale's state and the server's time
      responses:
        "200":
          description: The status.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Busy"}

  /api/sales/{slug}/me:
    parameters: [$ref: "#/components/parameters/Slug"]
    get:
      operationId: getBuyerState
      summary: The buyer's orders and remaining limit in this sale
      description: The session cookie is used only if there is no Authorization header.
      security: [pass: [], session: []]
      responses:
        "200":
          description: The buyer's state.
          content: {application/json: {schema: {$ref: "#/components/schemas/BuyerState"}}}
        "401": {$ref: "#/components/responses/Problem", description: "`bad_pass`."}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Busy"}

  /api/sales/{slug}/pass:
    parameters: [$ref: "#/components/parameters/Slug"]
    post:
      operationId: askForPass
      summary: Exchange a session for a pass, or for a position in the waiting room
      security: [{session: [], csrfCookie: [], csrfHeader: []}]
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              properties:
                altcha: {type: string, description: "The solved challenge, on a sale that sets one."}
      responses:
        "200": {$ref: "#/components/responses/Pass"}
        "202": {$ref: "#/components/responses/Waiting"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Problem", description: "`sign_in`."}
        "403":
          $ref: "#/components/responses/Problem"
          description: "`csrf` (this response sets the cookie), `unconfirmed_email`, `terms` or `challenge`."
        "404": {$ref: "#/components/responses/NotFound"}
        "409":
          $ref: "#/components/responses/Problem"
          description: From a waiting room, `sold_out`, `closed` or `limit_reached`.
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooFast"}
        "503": {$ref: "#/components/responses/Busy"}

  /api/sales/{slug}/room:
    parameters: [$ref: "#/components/parameters/Slug"]
    get:
      operationId: getPlace
      summary: Poll the waiting room
      security: [ticket: []]
      responses:
        "200": {$ref: "#/components/responses/Pass"}
        "202": {$ref: "#/components/responses/Waiting"}
        "401": {$ref: "#/components/responses/Problem", description: "`bad_pass`: not a ticket of this sale."}
        "404": {$ref: "#/components/responses/NotFound"}
        "409":
          $ref: "#/components/responses/Problem"
          description: "`sold_out`, `closed`, or `rejoin`: ask for a pass again."
        "429": {$ref: "#/components/responses/TooFast"}
        "503": {$ref: "#/components/responses/Busy"}

  /api/sales/{slug}/orders:
    parameters: [$ref: "#/components/parameters/Slug"]
    post:
      operationId: placeOrder
      summary: Place an order
      description: The checks run in this order - a retry, the sale's state, the buyer's limit, the stock, the price.
      security: [pass: []]
      parameters:
        - name: Idempotency-Key
          in: header
          required: true
          description: The same buyer, sale and key are always the same order.
          schema: {type: string, pattern: "^[!-~]{1,128}$"}
      requestBody:
        description: At most 1 KiB. An empty body means one unit.
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                quantity: {type: integer, minimum: 1, maximum: 1000000000, default: 1}
                variant: {type: string, description: "Its name. Required if the sale has named variants."}
                price:
                  $ref: "#/components/schemas/Price"
                  description: The unit price that the buyer saw. Without it, the current price applies.
      responses:
        "200": {$ref: "#/components/responses/Order", description: "A retry: the order in its current status."}
        "201": {$ref: "#/components/responses/Order", description: "A new order, already committed."}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Problem", description: "`bad_pass`."}
        "404": {$ref: "#/components/responses/NotFound"}
        "409":
          $ref: "#/components/responses/Problem"
          description: "`sold_out`, `limit_reached`, `price_changed`, `not_open`, `closed` or `paused`."
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/Problem", description: "`key_reused`, for another quantity or variant."}
        "429": {$ref: "#/components/responses/TooFast"}
        "503": {$ref: "#/components/responses/Busy"}

  /payments/stripe/webhook:
    post:
      operationId: stripeWebhook
      summary: Receive a Stripe event
      parameters:
        - {name: Stripe-Signature, in: header, required: true, schema: {type: string}}
      requestBody:
        required: true
        content: {application/json: {schema: {type: object}}}
      responses:
        "204": {description: "Recorded, now or before."}
        "400": {description: "The signature is missing, wrong or too old."}
        "404": {description: The shop does not use Stripe.}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {description: Send it again later.}

  /healthz:
    get:
      operationId: getHealth
      summary: Whether this web server runs
      responses:
        "200": {description: It does., content: {text/plain: {schema: {type: string}}}}
        "503": {description: It is overloaded or unavailable.}

  /readyz:
    get:
      operationId: getReadiness
      summary: Whether this web server can sell
      responses:
        "200":
          description: It can.
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: {enum: [ok, degraded]}
                  checks: {type: object, description: "With the metrics token, or outside production."}
        "503": {description: It cannot.}

  /metrics:
    get:
      operationId: getMetrics
      summary: Prometheus metrics for all processes
      security: [metricsToken: []]
      responses:
        "200": {description: The metrics., content: {text/plain: {schema: {type: string}}}}
        "401": {description: The token is missing or wrong.}
        "404": {description: SECKILL_METRICS_TOKEN is not set.}
        "503": {description: The database is unavailable.}

components:
  securitySchemes:
    pass: {type: http, scheme: bearer, description: Signed for one buyer and one sale.}
    ticket: {type: http, scheme: bearer, description: It comes with a position in the waiting room.}
    metricsToken: {type: http, scheme: bearer, description: SECKILL_METRICS_TOKEN.}
    session: {type: apiKey, in: cookie, name: sessionid}
    csrfCookie: {type: apiKey, in: cookie, name: csrftoken}
    csrfHeader: {type: apiKey, in: header, name: X-CSRFToken}

  parameters:
    Slug:
      name: slug
      in: path
      required: true
      schema: {type: string, pattern: "^[-A-Za-z0-9_]{1,64}$"}
      example: kettle

  headers:
    RetryAfter: {required: true, description: Seconds., schema: {type: integer}}

  responses:
    Order:
      description: An order.
      content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}
    Pass:
      description: The buyer may order.
      content: {application/json: {schema: {$ref: "#/components/schemas/Pass"}}}
    Waiting:
      description: The buyer has a position in the waiting room.
      content: {application/json: {schema: {$ref: "#/components/schemas/Waiting"}}}
    Problem:
      description: A rejection.
      content: &problem {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Invalid: {description: "`invalid`.", content: *problem}
    TooLarge: {description: "`too_large`.", content: *problem}
    NotFound:
      description: "`not_found`. A URL that matches no route gets an HTML page."
      content:
        <<: *problem
        text/html: {}
    TooFast:
      description: "`too_fast`."
      headers: {Retry-After: {$ref: "#/components/headers/RetryAfter"}}
      content: *problem
    Busy:
      description: "`busy`: the outcome is unknown."
      headers: {Retry-After: {$ref: "#/components/headers/RetryAfter"}}
      content: *problem

  schemas:
    State:
      enum: [upcoming, open, paused, all_held, sold_out, closed]
      description: "`all_held`: no unit is left, but some are unpaid and may return."
    Status:
      type: object
      additionalProperties: false
      required: [state, units_left, variants, price, currency, limit_per_buyer, pay_within_seconds, opens_at,
                 closes_at, server_time]
      properties:
        state: {$ref: "#/components/schemas/State"}
        units_left: {type: integer, minimum: 0}
        variants:
          type: array
          description: In the owner's order. A plain sale has one, whose name is empty.
          items:
            type: object
            required: [name, units_left]
            properties: {name: {type: string}, units_left: {type: integer, minimum: 0}}
        price: {$ref: "#/components/schemas/Price"}
        currency: {type: string, description: An ISO 4217 code.}
        limit_per_buyer: {type: integer, minimum: 1}
        pay_within_seconds: {type: integer, minimum: 1}
        opens_at: {type: string, format: date-time}
        closes_at: {type: string, format: date-time}
        server_time: {type: string, format: date-time}
        copied_at: {type: string, format: date-time, description: "Behind Nginx: when it cached the response."}
    Price: {type: string, pattern: '^[0-9]{1,10}(\.[0-9]{1,2})?$', examples: ["9.90"]}
    BuyerState:
      type: object
      additionalProperties: false
      required: [account, orders, entry, remaining_limit]
      properties:
        account: {type: string, description: An opaque identifier of the buyer's account.}
        orders: {type: array, items: {$ref: "#/components/schemas/Order"}, description: Oldest first.}
        entry: {type: "null"}
        remaining_limit: {type: integer, minimum: 0, description: The units that the buyer may still order.}
    Pass:
      type: object
      additionalProperties: false
      required: [pass, expires_in]
      properties:
        pass: {type: string}
        expires_in: {type: integer, description: Seconds.}
    Waiting:
      type: object
      additionalProperties: false
      required: [state, place, waiting, retry_after, ticket]
      properties:
        state: {$ref: "#/components/schemas/State"}
        place: {type: [integer, "null"], minimum: 1, description: Null until the sale opens.}
        waiting: {type: integer}
        retry_after: {type: integer, description: Seconds until the next poll.}
        ticket: {type: string}
    Order:
      type: object
      additionalProperties: false
      required: [number, status, quantity, variant, pay_by, url]
      properties:
        number: {type: string, pattern: "^[0-9a-f]{32}$"}
        status: {enum: [pending, paid, expired, cancelled, refunded]}
        quantity: {type: integer, minimum: 1}
        variant: {type: string, description: Empty in a plain sale.}
        pay_by: {type: string, format: date-time}
        url: {type: string, description: The path of the order's page.}
    Problem:
      type: object
      required: [status, code, title, detail]
      properties:
        status: {type: integer}
        code:
          enum: [invalid, bad_pass, not_found, sold_out, limit_reached, not_open, closed, paused, too_large,
                 price_changed, key_reused, too_fast, busy, sign_in, csrf, unconfirmed_email, terms, challenge,
                 rejoin]
        title: {type: string}
        detail: {type: string}
        challenge: {type: object, description: "With the code `challenge`: an ALTCHA challenge to solve."}
