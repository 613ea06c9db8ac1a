# An image with the keel command and nothing else. Build it from the root of the repository:
#   docker build -f examples/serving/Dockerfile -t keel .
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    build-essential cmake libdeflate-dev libxxhash-dev libevent-dev
COPY . /source
RUN cmake -S /source -B /build -DKEEL_EXAMPLES=OFF && cmake --build /build --parallel "$(nproc)" --target keel

FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends libdeflate0 && rm -rf /var/lib/apt/lists/*
COPY --from=build /build/keel /usr/local/bin/keel
USER 65534
EXPOSE 8000
ENTRYPOINT ["keel", "serve", "--host", "0.0.0.0"]
CMD ["/models"]
