# The built-in team, one container for each role. See docs/deployment.md.
name: hubspoke

x-hubspoke: &hubspoke
  build: .
  user: "10001:10001"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-role: &role
  <<: *hubspoke
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    provision: { condition: service_completed_successfully }
  environment:
    HUBSPOKE_CREDENTIALS: /run/credentials.json
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 10s
    start_period: 30s

x-team: &team { type: bind, source: ./team, target: /team, read_only: true, bind: { create_host_path: true } }
x-home: &home { type: volume, source: home, target: /var/lib/hubspoke }
x-credentials: &credentials { type: volume, source: home, target: /run/credentials.json, read_only: true }

services:
  init:
    <<: *hubspoke
    command: [broker, --prepare, --listen, "0.0.0.0:4222", --advertise, nats]
    volumes: [*team, *home]

  nats:
    image: nats:2.15.1-alpine
    user: "10001:10001"
    cap_drop: [ALL]
    restart: unless-stopped
    command: [nats-server, --config, /var/lib/hubspoke/nats.conf]
    volumes: [*home]
    depends_on:
      init: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "4222"]
      interval: 5s
      start_period: 2m

  provision:
    <<: *hubspoke
    command: [broker, --provision]
    volumes: [*team, *home]
    depends_on:
      nats: { condition: service_healthy }

  supervisor:
    <<: *role
    command: [serve, supervisor, --http, "0.0.0.0:8080"]
    volumes: [*team, { <<: *credentials, volume: { subpath: credentials/supervisor.json, nocopy: true } }]

  researcher:
    <<: *role
    command: [serve, researcher, --http, "0.0.0.0:8080"]
    volumes: [*team, { <<: *credentials, volume: { subpath: credentials/researcher.json, nocopy: true } }]

  coder:
    <<: *role
    command: [serve, coder, --http, "0.0.0.0:8080"]
    volumes: [*team, { <<: *credentials, volume: { subpath: credentials/coder.json, nocopy: true } }]

  database:
    <<: *role
    command: [serve, database, --http, "0.0.0.0:8080"]
    volumes: [*team, { <<: *credentials, volume: { subpath: credentials/database.json, nocopy: true } }]

  writer:
    <<: *role
    command: [serve, writer, --http, "0.0.0.0:8080"]
    volumes: [*team, { <<: *credentials, volume: { subpath: credentials/writer.json, nocopy: true } }]

  cli:
    <<: *hubspoke
    profiles: [cli]
    environment:
      HUBSPOKE_CREDENTIALS: /run/client.json:/run/auditor.json
    volumes:
      - *team
      - { <<: *credentials, target: /run/client.json, volume: { subpath: credentials/client.json, nocopy: true } }
      - { <<: *credentials, target: /run/auditor.json, volume: { subpath: credentials/auditor.json, nocopy: true } }

volumes:
  home:
