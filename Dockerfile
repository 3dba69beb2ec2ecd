# The worker. With --target app, the example app.
FROM python:3.11.13-slim-bookworm AS base
RUN useradd --create-home --uid 1000 spanjudge
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY instrumentation /src/instrumentation
COPY evaluators /src/evaluators
COPY integration /src/integration
ENV PIP_CONSTRAINT=/src/constraints.txt PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /home/spanjudge

FROM base AS app
RUN pip install /src fastapi openai uvicorn
COPY examples/fastapi_streaming.py .
USER spanjudge
CMD ["uvicorn", "fastapi_streaming:app", "--host", "0.0.0.0", "--port", "8000"]

FROM base AS worker
ARG EXTRAS=langfuse,llm,local,postgres
RUN pip install "/src[$EXTRAS]"
USER spanjudge
# Made here, so that the volume for the models belongs to this user.
RUN mkdir .cache
CMD ["spanjudge", "worker"]
