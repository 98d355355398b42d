# Build from the repository's root: docker build --file deploy/Dockerfile --tag tensorwright .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY src src
RUN python -m venv /opt/tensorwright && /opt/tensorwright/bin/pip install --no-cache-dir ".[serve,text,image,audio]"

FROM python:3.12-slim
COPY --from=build /opt/tensorwright /opt/tensorwright
ENV PATH=/opt/tensorwright/bin:$PATH TENSORWRIGHT_CACHE=/tmp/tensorwright
USER 65532:65532
EXPOSE 8000 8001
# The server refuses to start without a token: set TENSORWRIGHT_TOKEN.
# No shell, so that SIGTERM reaches the server.
ENTRYPOINT ["tensorwright", "serve", "--host", "0.0.0.0"]
CMD ["/models"]
