<!DOCTYPE qgis>
<!-- The sample units whose scores make up a section's PCI. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Labeling|Fields|Forms" readOnly="1" labelsEnabled="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="r0" symbol="0" label="Good (85–100)" filter="rating = 'Good'"/>
      <rule key="r1" symbol="1" label="Satisfactory (70–84)" filter="rating = 'Satisfactory'"/>
      <rule key="r2" symbol="2" label="Fair (55–69)" filter="rating = 'Fair'"/>
      <rule key="r3" symbol="3" label="Poor (40–54)" filter="rating = 'Poor'"/>
      <rule key="r4" symbol="4" label="Very Poor (25–39)" filter="rating = 'Very Poor'"/>
      <rule key="r5" symbol="5" label="Serious (10–24)" filter="rating = 'Serious'"/>
      <rule key="r6" symbol="6" label="Failed (0–9)" filter="rating = 'Failed'"/>
    </rules>
    <symbols>
      <symbol name="0" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="33,102,172,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="1" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="116,179,216,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="2" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="245,213,101,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="3" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="242,154,63,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="4" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="217,83,43,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="5" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="160,22,34,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="6" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="74,10,24,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style isExpression="1" fontSize="9" fontWeight="63" textColor="27,36,48,255"
                  fieldName="pci">
        <text-buffer bufferDraw="1" bufferSize="0.9" bufferColor="255,255,255,255"/>
      </text-style>
      <placement placement="2" placementFlags="2" dist="2.5" distUnits="MM"/>
      <rendering scaleVisibility="1" scaleMin="0" scaleMax="3000"/>
    </settings>
  </labeling>
  <previewExpression>unit_id</previewExpression>
</qgis>
